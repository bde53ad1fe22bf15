"""What each torch operator becomes in ONNX."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
import torchvision  # noqa: F401  It defines torch.ops.torchvision.
from onnx import AttributeProto
from onnx.defs import OpSchema
from onnxscript import opset18
from onnxscript.values import Op, Opset

from ortops import ops
from ortops.errors import OrtopsError
from ortops.exporters.torch import keypoints, standard
from ortops.torch import library, signature

STANDS_FOR_OWN_NOISE = "ortops.own_noise"
_STANDARD: Any = opset18  # Its annotations leave out Python constants.


def translation_table() -> dict[Any, Callable[..., Any]]:
    """The `custom_translation_table` for `torch.onnx.export`."""
    vision = torch.ops.torchvision
    return {library.torch_op(each): _translation(each) for each in ops.OPERATORS.values()} | {
        library.torch_op(ops.GumbelSoftmax): _gumbel_softmax,
        vision.roi_pool.default: _roi_pool,
        vision.ps_roi_pool.default: _ps_roi_pool,
        vision.roi_align.default: _roi_align,
        vision.ps_roi_align.default: _ps_roi_align,
        vision.nms.default: _nms,
        **keypoints.TRANSLATIONS,
        **standard.TRANSLATIONS,
    }


def overlap_limit(iou_threshold: float) -> float:
    """The float32 threshold that suppresses the same boxes as torchvision's float64 one."""
    if not iou_threshold >= 0:
        raise OrtopsError(f"nms: iou_threshold: expected 0 or more, got {iou_threshold}")
    nearest = np.float32(min(iou_threshold, 1))
    return float(nearest if float(nearest) <= iou_threshold else np.nextafter(nearest, np.float32(0)))


def _emit(declaration: signature.Declaration, /, *inputs: Any, **attributes: Any) -> Any:
    """Adds the builder's node to the graph, through a schema with just that node's inputs and outputs."""
    named = signature.name_inputs(declaration, inputs)
    types = {name: signature.TORCH_TYPES[value.dtype] for name, value in named.items() if value.dtype}
    signature.check_types(declaration, types)
    [node] = signature.build(declaration, list(named), attributes).nodes()
    optional = OpSchema.FormalParameterOption.Optional
    schema = OpSchema(
        node.op_type,
        ops.DOMAIN,
        declaration.since_version,
        inputs=[
            OpSchema.FormalParameter(f"input{slot}", "tensor(float)", param_option=optional)
            for slot in range(len(node.input))
        ],
        outputs=[OpSchema.FormalParameter(name, "tensor(float)") for name in node.output],
        attributes=[OpSchema.Attribute(each.name, _attribute_type(each)) for each in node.attribute],
    )
    return Op(Opset(ops.DOMAIN, declaration.since_version), node.op_type, schema)(
        *map(named.get, node.input), **{each.name: ir.from_proto(each) for each in node.attribute}
    )


def _attribute_type(attribute: AttributeProto) -> OpSchema.AttrType:
    return getattr(OpSchema.AttrType, AttributeProto.AttributeType.Name(attribute.type))


def _translation(declaration: signature.Declaration) -> Callable[..., Any]:
    def translate(*inputs: Any, **attributes: Any) -> Any:
        outputs = _emit(declaration, *inputs, **attributes)
        return signature.as_returned(declaration, [outputs] if isinstance(outputs, ir.Value) else outputs)

    return translate


def _gumbel_softmax(x: Any, uniform: Any = None, **attributes: Any) -> Any:
    if uniform is None and attributes.get("seed") is None:
        # torch's optimiser would merge two draws from the same logits: it knows only ONNX's random operators.
        uniform = _STANDARD.RandomUniformLike(x)
        uniform.producer().meta[STANDS_FOR_OWN_NOISE] = True
    return _emit(ops.GumbelSoftmax, x, uniform, **attributes)


# Three of these have a second output, which only torchvision's backward reads.


def _roi_pool(x: Any, rois: Any, scale: float, height: int, width: int) -> Any:
    return [_emit(ops.RoiPool, x, rois, spatial_scale=scale, pooled_height=height, pooled_width=width)]


def _ps_roi_pool(x: Any, rois: Any, scale: float, height: int, width: int) -> Any:
    grid = {"pooled_height": height, "pooled_width": width}
    return [_emit(ops.PSRoiPool, x, rois, spatial_scale=scale, convention="torchvision", **grid)]


def _ps_roi_align(x: Any, rois: Any, scale: float, height: int, width: int, samples: int) -> Any:
    grid = {"pooled_height": height, "pooled_width": width, "sampling_ratio": max(samples, 0)}
    return [_emit(ops.PSRoiAlign, x, rois, spatial_scale=scale, **grid)]


def _roi_align(x: Any, rois: Any, scale: float, height: int, width: int, samples: int, aligned: bool) -> Any:
    grid = {"pooled_height": height, "pooled_width": width, "sampling_ratio": max(samples, 0)}
    return _emit(ops.MultiLevelRoiAlign, rois, None, [x], spatial_scales=[scale], aligned=aligned, **grid)


def _nms(boxes: Any, scores: Any, iou_threshold: float) -> Any:
    signature.check_types(
        ops.GreedyNms,
        {"boxes": signature.TORCH_TYPES[boxes.dtype], "scores": signature.TORCH_TYPES[scores.dtype]},
    )
    inputs = _STANDARD.Unsqueeze(boxes, [0]), _STANDARD.Unsqueeze(scores, [0, 1])
    limit = _STANDARD.Constant(value_float=overlap_limit(iou_threshold))
    return _STANDARD.Gather(_emit(ops.GreedyNms, *inputs, None, limit, box_format="ordered"), 2, axis=1)

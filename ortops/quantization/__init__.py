"""Static int8 quantization by ONNX Runtime's own tools, for models that need our library to run."""

import tempfile
from collections.abc import Collection
from pathlib import Path

import onnx
from onnxruntime import GraphOptimizationLevel
from onnxruntime.quantization import QDQQuantizer, QuantType
from onnxruntime.quantization.calibrate import TensorsData

from ortops.errors import OrtopsError
from ortops.files import PathLike, load_model
from ortops.graphs import all_nodes
from ortops.inputs import Preprocessing, Sources, read_inputs
from ortops.quantization.preparation import prepare
from ortops.quantization.runs import calibrate, open_session
from ortops.shapes import infer_shapes, write_shapes

# Quantized between convolutions only. Elsewhere they handle boxes and scores, which 8 bits would ruin.
_LINKS = {"Add", "Clip", "Concat", "MaxPool", "Relu", "Resize"}
_FIRST_OPSET = 11
_FIRST_PER_CHANNEL_OPSET = 13


def quantize(
    model: onnx.ModelProto | PathLike,
    inputs: Sources,
    *,
    preprocessing: Preprocessing | None = None,
    exclude: Collection[str] = (),
    full_range: bool = False,
) -> onnx.ModelProto:
    """A copy of `model` whose convolutions are int8. Our nodes stay in float.

    Args:
        model: A float32 model.
        inputs: What to calibrate on: images, `.npz` files, folders of either, or dictionaries of arrays.
        preprocessing: How images become tensors.
        exclude: Nodes to leave in float, by their name or their first output's.
        full_range: Use all 8 bits for weights. With 7, sums cannot saturate on x86 processors without VNNI.
    """
    model = infer_shapes(model if isinstance(model, onnx.ModelProto) else load_model(model))
    _check(model)
    with tempfile.TemporaryDirectory(prefix="ortops-") as name:
        folder = Path(name)
        model, excluded = prepare(model, exclude, folder)
        nodes = _choose_nodes(model.graph, excluded)
        ranges = calibrate(model, nodes, read_inputs(model, inputs, preprocessing), folder)
    result = _insert_quantizers(model, nodes, ranges, full_range)
    write_shapes(result)
    open_session(result, "the quantized model", GraphOptimizationLevel.ORT_ENABLE_ALL)
    return result


def _opset(model: onnx.ModelProto) -> int:
    return next((opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")), 0)


def _check(model: onnx.ModelProto) -> None:
    if any(node.op_type == "DequantizeLinear" for node in all_nodes(model)):
        raise OrtopsError("the model is quantized already")
    if _opset(model) < _FIRST_OPSET:
        raise OrtopsError(f"quantization needs opset {_FIRST_OPSET} or later, got {_opset(model)}")


def _choose_nodes(graph: onnx.GraphProto, excluded: Collection[str]) -> list[onnx.NodeProto]:
    """The float32 convolutions with constant weights, and the links that lead from one to another."""
    weights = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    fed: list[onnx.NodeProto] = []
    quantized: set[str] = set()
    for node in graph.node:
        operands = node.input if node.op_type in ("Add", "Concat") else node.input[:1]
        is_convolution = node.op_type == "Conv" and weights.issuperset(filter(None, node.input[1:]))
        is_link = node.op_type in _LINKS and quantized.issuperset(operands)
        if (is_convolution or is_link) and not node.domain and node.name not in excluded:
            fed.append(node)
            quantized.add(node.output[0])
    chosen, wanted = [], set[str]()
    for node in reversed(fed):
        if node.op_type == "Conv" or node.output[0] in wanted:
            chosen.append(node)
            wanted.update(node.input)
    if not chosen:
        raise OrtopsError("nothing to quantize: the main graph has no float32 Conv with constant weights")
    return chosen[::-1]


def _insert_quantizers(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], ranges: TensorsData, full_range: bool
) -> onnx.ModelProto:
    quantizer = QDQQuantizer(
        model,
        per_channel=_opset(model) >= _FIRST_PER_CHANNEL_OPSET,
        reduce_range=not full_range,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QUInt8,
        tensors_range=ranges,
        nodes_to_quantize={node.name for node in nodes},
        nodes_to_exclude=[],
        op_types_to_quantize={node.op_type for node in nodes},
        extra_options={},
    )
    quantizer.quantize_model()
    quantizer.model.topological_sort()
    return quantizer.model.model

"""The detector as an ONNX graph, built from its weights without PyTorch."""

from collections.abc import Mapping

import numpy as np
import onnx
from safetensors.numpy import load_file

from ortops import ops
from ortops.graph.builder import Builder
from ortops.graph.files import PathLike
from ortops.graph.values import Value
from ortops.models.digits.scenes import CLASSES
from ortops.models.layers import convolution, finish
from ortops.models.yolo import architecture

# The keys under which other YOLO files describe themselves.
_METADATA = {
    "task": "detect",
    "names": str({digit: str(digit) for digit in range(CLASSES)}),
    "stride": str(max(architecture.STRIDES)),
}


def build(weights: PathLike = architecture.WEIGHTS, *, nms: bool = False) -> onnx.ModelProto:
    """The model takes pixels from 0 to 1, with sides that are multiples of 16.

    It gives `[N, 4 + classes, anchors]`: each box's centre and size in pixels, and then its scores.
    With `nms` it gives rows of label, score and corners, and their counts.
    """
    g, arrays = Builder(), load_file(weights)
    maps = _feature_maps(g, arrays)
    side_logits, class_logits = (
        g.concat([_head(g, arrays, maps, f"{branch}{stride}") for stride in architecture.STRIDES], 2)
        for branch in architecture.BRANCHES
    )
    g.label = "decode"
    levels = [_anchors(g, maps[f"box{stride}"], stride) for stride in architecture.STRIDES]
    centres, strides = (g.concat(parts, 1) for parts in zip(*levels, strict=True))
    before, after = g.ops("Split", _distances(g, side_logits), [2, 2], axis=1, results=2)
    starts, ends, scores = centres - before, centres + after, g.op("Sigmoid", class_logits)
    if nms:
        corners = g.transpose(g.concat([starts, ends], 1) * strides, [0, 2, 1])
        detections, counts = g.ours_with(
            ops.MultiClassNms,
            ["detections", "counts"],
            boxes=corners,
            scores=scores,
            **architecture.SELECTION,
        )
        model = finish(g, "yolo", "K", detections=detections, counts=counts)
    else:
        boxes = g.concat([(starts + ends) / 2, ends - starts], 1) * strides
        model = finish(g, "yolo", "anchors", output0=g.concat([boxes, scores], 1))
    onnx.helper.set_model_props(model, _METADATA)
    return model


def _feature_maps(g: Builder, arrays: Mapping[str, np.ndarray]) -> dict[str, Value]:
    maps = {"images": g.input("images", np.float32, ["N", 3, "H", "W"])}
    for name, layer in architecture.LAYERS.items():
        x = maps[layer.source]
        if layer.upsample:
            scales = np.array([1, 1, 2, 2], np.float32)
            x = g.op(
                "Resize", x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
            )
        if layer.lateral:
            x = g.concat([x, maps[layer.lateral]], 1)
        y = convolution(g, x, arrays, f"layers.{name}.0", layer.stride)
        y = y * g.op("Sigmoid", y)
        maps[name] = y + x if layer.residual else y
    return maps


def _head(g: Builder, arrays: Mapping[str, np.ndarray], maps: Mapping[str, Value], name: str) -> Value:
    logits = convolution(g, maps[name], arrays, f"heads.{name}")
    return g.reshape(logits, [0, 0, -1])


def _anchors(g: Builder, level: Value, stride: int) -> tuple[Value, Value]:
    """The centre of each cell, `[2, cells]` in strides, and the stride, `[1, cells]`."""
    rows, columns = (g.arange(g.size(level, axis), np.float32) + 0.5 for axis in (2, 3))
    x, y = (
        g.reshape(g.expand(each, g.shape(level, 2)), [1, -1]) for each in (columns, g.unsqueeze(rows, [1]))
    )
    return g.concat([x, y], 0), g.full(g.shape(x), stride, np.float32)


def _distances(g: Builder, side_logits: Value) -> Value:
    """`[N, 4, anchors]`: the mean of each side's distribution, as a convolution over the bins."""
    bins = g.transpose(g.reshape(side_logits, [0, 4, architecture.BINS, -1]), [0, 2, 1, 3])
    steps = np.arange(architecture.BINS, dtype=np.float32).reshape(1, -1, 1, 1)
    return g.squeeze(g.op("Conv", g.op("Softmax", bins, axis=1), steps), [1])

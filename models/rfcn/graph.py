"""The detector as an ONNX graph, built from its weights without PyTorch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser
from safetensors.numpy import load_file

import ortops
from ortops import ops
from ortops.graph.files import PathLike
from ortops.graph.protos import parse_nodes
from ortops.models.rfcn import architecture

_MODEL = f"""
    <ir_version: 9, opset_import: ["": 19, "{ops.DOMAIN}": {ops.VERSION}]>
    rfcn (float[N, 3, H, W] image) => (float[K, 6] detections, int32[N] counts) {{}}
"""
_ANCHORS = """
    image_shape = Shape <start = 2> (image)
    image_size = Cast <to = 1> (image_shape)
    batch = Shape <end = 1> (image)
    batch_column = Concat <axis = 0> (batch, axis_1)
    image_sizes = Expand (image_size, batch_column)
    height = Gather (image_size, row_index)
    width = Gather (image_size, column_index)
    rows = Range (origin, height, stride)
    columns = Range (origin, width, stride)
    row_grid = Unsqueeze (rows, axes_1_2_3)
    column_grid = Unsqueeze (columns, axes_1_2)
    down = Mul (row_grid, y_corners)
    across = Mul (column_grid, x_corners)
    cells = Add (down, across)
    anchor_grid = Add (cells, cell_anchors)
    anchors = Reshape (anchor_grid, box_rows)
"""
# ReduceMean rounds by where a row lies in memory, and so would break ties between boxes with the same bins.
_VOTE = """
    class_votes = GlobalAveragePool (class_bins)
    logits = Flatten (class_votes)
    scores = Softmax (logits)
    deltas = ReduceMean <keepdims = 0> (box_bins, axes_2_3)
    starts = Gather <axis = 1> (rois, start_corners)
    ends = Gather <axis = 1> (rois, end_corners)
    sizes = Sub (ends, starts)
    units = Mul (sizes, delta_unit)
    moves = Mul (deltas, units)
    boxes = Add (rois, moves)
    box_column = Unsqueeze (boxes, axis_1)
    class_boxes = Tile (box_column, once_per_class)
"""
_FLOATS = {
    "origin": 0,
    "stride": architecture.STRIDE,
    "x_corners": [1, 0, 1, 0],
    "y_corners": [0, 1, 0, 1],
    "cell_anchors": architecture.ANCHORS,
    "delta_unit": architecture.DELTA_UNIT,
}
_INTEGERS = {
    "row_index": 0,
    "column_index": 1,
    "axis_1": [1],
    "axes_1_2": [1, 2],
    "axes_1_2_3": [1, 2, 3],
    "axes_2_3": [2, 3],
    "box_rows": [-1, 4],
    "start_corners": [0, 1, 0, 1],
    "end_corners": [2, 3, 2, 3],
    "once_per_class": [1, architecture.CLASSES + 1, 1],
}


def build(weights: PathLike = architecture.WEIGHTS) -> onnx.ModelProto:
    """The model takes pixels from 0 to 1. It gives rows of label, score and box, and their counts."""
    arrays = load_file(weights)
    heads = [name for name in architecture.HEADS if f"heads.{name}.weight" in arrays]
    proposals = ops.GenerateProposals(
        scores="objectness",
        deltas="anchor_deltas",
        im_shape="image_sizes",
        anchors="anchors",
        rois="rois",
        roi_scores="roi_scores",
        rois_num="rois_num",
        **architecture.PROPOSALS,
    )
    selection = ops.MultiClassNms(
        boxes="class_boxes",
        scores="scores",
        rois_num="rois_num",
        detections="detections",
        counts="counts",
        **architecture.SELECTION,
    )
    model = parser.parse_model(_MODEL)
    model.graph.node.extend(
        [
            *_convolutions(heads),
            *parse_nodes(_ANCHORS),
            *proposals.nodes(),
            *_pooling(deformable="offset_maps" in heads),
            *parse_nodes(_VOTE),
            *selection.nodes(),
        ]
    )
    for node in model.graph.node:
        node.name = node.output[0]
    arrays |= {name: np.array(value, np.float32) for name, value in _FLOATS.items()}
    arrays |= {name: np.array(value, np.int64) for name, value in _INTEGERS.items()}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return ortops.infer_shapes(model)


def _convolutions(heads: list[str]) -> Iterator[onnx.NodeProto]:
    features = "image"
    for index, (_, stride, dilation) in enumerate(architecture.BACKBONE):
        layer = f"backbone.{index}.0"
        window: dict[str, Any] = {
            "strides": [stride] * 2,
            "dilations": [dilation] * 2,
            "pads": [dilation] * 4,
        }
        yield helper.make_node("Conv", [features, f"{layer}.weight", f"{layer}.bias"], [layer], **window)
        yield helper.make_node("Relu", [layer], [features := f"backbone.{index}"])
    for name in heads:
        yield helper.make_node("Conv", [features, f"heads.{name}.weight", f"heads.{name}.bias"], [name])


def _pooling(deformable: bool) -> Iterator[onnx.NodeProto]:
    boxes: dict[str, Any] = {"rois": "rois", "rois_num": "rois_num"}
    pool: Any = partial(ops.PSRoiPool, **boxes, **architecture.PLAIN_POOLING)
    if deformable:
        pool = partial(ops.DeformablePSRoiPool, **boxes, **architecture.DEFORMABLE_POOLING)
        yield from pool(x="offset_maps", y="offsets").nodes()
        pool = partial(pool, trans="offsets")
    yield from pool(x="class_maps", y="class_bins").nodes()
    yield from pool(x="box_maps", y="box_bins").nodes()

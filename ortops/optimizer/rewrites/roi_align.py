"""ONNX's RoiAlign in its averaging mode."""

from typing import Any

import onnx_ir as ir

from ortops import ops
from ortops.optimizer.constants import opset
from ortops.optimizer.edit import Edit, rewrite
from ortops.optimizer.matching import FLOATS, attribute, expect, operand


@rewrite("RoiAlign -> MultiLevelRoiAlign", "RoiAlign")
def roi_align(node: ir.Node, edit: Edit) -> ir.Value:
    x, boxes = operand(node), operand(node, 1)
    expect(x.dtype in FLOATS)
    if x.dtype == ir.DataType.FLOAT16:  # It could not hold every image's index.
        boxes = edit.op("Cast", boxes, to=ir.DataType.FLOAT)
    images = edit.unsqueeze(edit.op("Cast", operand(node, 2), to=ir.DataType.FLOAT), 1)
    return edit.ours(
        ops.MultiLevelRoiAlign,
        rois=edit.op("Concat", images, boxes, axis=1),
        x=[x],
        spatial_scales=[attribute(node, "spatial_scale", 1.0)],
        **grid_attributes(node),
    )


def grid_attributes(node: ir.Node) -> dict[str, Any]:
    """Our attributes for the bins and samples of a RoiAlign node."""
    default = "half_pixel" if opset(node) >= 16 else "output_half_pixel"
    coordinates = attribute(node, "coordinate_transformation_mode", default)
    expect(attribute(node, "mode", "avg") == "avg" and coordinates in ("half_pixel", "output_half_pixel"))
    return {
        "pooled_height": attribute(node, "output_height", 1),
        "pooled_width": attribute(node, "output_width", 1),
        "sampling_ratio": attribute(node, "sampling_ratio", 0),
        "aligned": coordinates == "half_pixel",
    }

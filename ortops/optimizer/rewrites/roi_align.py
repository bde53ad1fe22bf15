"""ONNX's RoiAlign in its averaging mode."""

from typing import Any

import numpy as np
import onnx_ir as ir

from ortops import ops
from ortops.graph.editing import Edit, rewrite
from ortops.graph.matching import FLOATS, attribute, expect, operand, opset
from ortops.graph.values import Value


@rewrite("RoiAlign -> MultiLevelRoiAlign", "RoiAlign")
def roi_align(node: ir.Node, edit: Edit) -> Value:
    x = operand(node)
    expect(x.dtype in FLOATS)
    # float16 could not hold every image's index.
    boxes = edit.cast(edit.tensor(operand(node, 1)), np.float32)
    images = edit.op("Unsqueeze", edit.op("Cast", operand(node, 2), to=ir.DataType.FLOAT), [1])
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

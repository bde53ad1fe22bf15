"""ONNX's MaxRoiPool."""

import onnx_ir as ir

from ortops import ops
from ortops.graph.editing import Edit, rewrite
from ortops.graph.matching import FLOATS, attribute, expect, operand
from ortops.graph.values import Value


@rewrite("MaxRoiPool -> RoiPool", "MaxRoiPool")
def roi_pool(node: ir.Node, edit: Edit) -> Value:
    x, bins = operand(node), attribute(node, "pooled_shape", [])
    expect(x.dtype in FLOATS and len(bins) == 2)
    return edit.ours(
        ops.RoiPool,
        x=x,
        rois=operand(node, 1),
        pooled_height=bins[0],
        pooled_width=bins[1],
        spatial_scale=attribute(node, "spatial_scale", 1.0),
    )

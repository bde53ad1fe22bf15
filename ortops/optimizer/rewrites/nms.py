"""ONNX's NonMaxSuppression."""

import onnx_ir as ir

from ortops import ops
from ortops.graph.editing import Edit, rewrite
from ortops.graph.matching import attribute, expect, operand, optional, shape
from ortops.graph.values import Value


@rewrite("NonMaxSuppression -> GreedyNms", "NonMaxSuppression")
def nms(node: ir.Node, edit: Edit) -> Value:
    limits = {"max_output": operand(node, 2)}  # Without it ONNX selects nothing, and we select all.
    for index, name in [(3, "iou_threshold"), (4, "score_threshold")]:
        if optional(node, index) is not None:
            limits[name] = operand(node, index)
    expect(all(shape(limit) in ((), (1,)) for limit in limits.values()))
    return edit.ours(
        ops.GreedyNms,
        boxes=operand(node),
        scores=operand(node, 1),
        box_format={0: "corners", 1: "center"}.get(attribute(node, "center_point_box", 0), ""),
        **limits,
    )

"""ONNX's LRN, which ONNX Runtime computes with a scalar `pow`."""

import onnx_ir as ir

from ortops import ops
from ortops.graph.editing import Edit, rewrite
from ortops.graph.matching import FLOATS, attribute, expect, operand
from ortops.graph.values import Value


@rewrite("LRN -> CrossMapNorm", "LRN")
def lrn(node: ir.Node, edit: Edit) -> Value:
    x, size = operand(node), attribute(node, "size", 0)
    expect(x.dtype in FLOATS and size > 0)
    return edit.ours(
        ops.CrossMapNorm,
        x=x,
        size=size,
        alpha=attribute(node, "alpha", 0.0001) / size,
        beta=attribute(node, "beta", 0.75),
        k=attribute(node, "bias", 1.0),
    )

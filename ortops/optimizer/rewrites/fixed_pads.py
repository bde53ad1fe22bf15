"""PyTorch's exporter computes the amounts of a Pad with a dozen nodes, which hide the result's sizes."""

import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value


@rewrite("computed amounts of padding -> constant", "Pad")
def fixed_pads(node: ir.Node, edit: Edit) -> list[Value]:
    pads = m.operand(node, 1)
    m.expect(pads.producer() is not None and not m.made_by(pads, "Constant"))
    return edit.copy(node, [node.inputs[0], m.constant(pads), *node.inputs[2:]])

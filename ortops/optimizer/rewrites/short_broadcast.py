"""Arithmetic that broadcasts along an axis near the end, such as [..., 8, 4, 4, 2] / [4, 1, 2].

ONNX Runtime makes one call for each stretch that both operands have in common, here for every two numbers.
Repeating the smaller operand first makes those stretches long, and changes no bit of the result.
"""

import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value
from ortops.optimizer.clues import ARITHMETIC, short_rows

# ONNX Runtime fuses arithmetic with these.
_FUSED = ("MatMul", "DequantizeLinear")


@rewrite("broadcast over very short rows -> Expand first", *ARITHMETIC)
def short_broadcast(node: ir.Node, edit: Edit) -> Value:
    operands, sizes = m.operands(node), m.shape(node.outputs[0])
    m.expect(edit.opset >= 8 and node.outputs[0].dtype == ir.DataType.FLOAT)
    m.expect(not any(m.made_by(value, "Expand", *_FUSED) for value in operands))
    if (found := short_rows(sizes, [m.shape(value) for value in operands])) is None:
        raise m.NoMatch
    small, tail = found
    expanded = edit.op("Expand", operands[small], list(tail))
    return edit.op(node.op_type, *(expanded if index == small else operands[index] for index in range(2)))


@rewrite("Expand before arithmetic -> plain broadcast", *ARITHMETIC)
def plain_broadcast(node: ir.Node, edit: Edit) -> Value:
    operands = m.operands(node)
    small = 0 if m.made_by(operands[0], "Expand") else 1
    expand = m.producer(operands[small], "Expand")
    tail = tuple(m.constant(m.operand(expand, 1)).tolist())
    m.expect(m.shape(operands[1 - small])[-len(tail) :] == tail)  # So the broadcast does the Expand's work.
    edit.absorb(expand)
    operands[small] = m.operand(expand)
    return edit.op(node.op_type, *operands)

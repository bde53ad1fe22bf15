"""Arithmetic that broadcasts along an axis near the end, such as [..., 8, 4, 4, 2] / [4, 1, 2].

ONNX Runtime makes one call for each stretch that both operands have in common, here for every two numbers.
Repeating the smaller operand first makes those stretches long, and changes no bit of the result.
"""

import math

import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value

_SHORT, _LONG, _LONGEST = 4, 128, 2**18
# Below these, Expand would cost about what it saves.
_LEAST_REPEATS, _LEAST_ELEMENTS = 8, 4096
# ONNX Runtime fuses arithmetic with these.
_FUSED = ("MatMul", "DequantizeLinear")


@rewrite("broadcast over very short rows -> Expand first", "Add", "Sub", "Mul", "Div")
def short_broadcast(node: ir.Node, edit: Edit) -> Value:
    operands, sizes = m.operands(node), m.shape(node.outputs[0])
    m.expect(edit.opset >= 8 and node.outputs[0].dtype == ir.DataType.FLOAT)
    m.expect(not all(isinstance(size, int) for size in sizes) or math.prod(sizes) >= _LEAST_ELEMENTS)
    m.expect(not any(m.made_by(value, "Expand", *_FUSED) for value in operands))
    tail = _long_tail(sizes)
    tails = [(*[1] * len(tail), *m.shape(value))[-len(tail) :] for value in operands]
    m.expect(tails.count(tail) == 1)
    small = 1 - tails.index(tail)
    common = [size for index, size in enumerate(tail) if tails[small][index:] == tail[index:]]
    m.expect(1 < math.prod(common) <= _SHORT)
    m.expect(math.prod(map(m.fixed, tails[small])) * _LEAST_REPEATS <= math.prod(tail))
    expanded = edit.op("Expand", operands[small], list(tail))
    return edit.op(node.op_type, *(expanded if index == small else operands[index] for index in range(2)))


def _long_tail(sizes: tuple[m.Size, ...]) -> tuple[int, ...]:
    """The fewest last sizes that make a long stretch."""
    for first in reversed(range(len(sizes))):
        if (length := m.fixed(sizes[first]) * math.prod(sizes[first + 1 :])) >= _LONG:
            m.expect(length <= _LONGEST)
            return sizes[first:]
    raise m.NoMatch

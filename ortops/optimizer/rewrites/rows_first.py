"""Layers that run on every token although few are chosen, as the box heads of RT-DETR and D-FINE do.

Each row of their result depends on the same row of their input alone, so the choice can come first.
"""

from functools import cache

import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Type, Value

_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Relu", "Sigmoid", "Gelu", "Tanh")
_MOST_STEPS = 24


@rewrite("layers before a choice of rows -> after it", "GatherElements")
def rows_first(node: ir.Node, edit: Edit) -> Value:
    data, indices = m.operands(node)
    batch, count, width = m.shape(data, 3)
    chosen = m.fixed(m.shape(indices, 3)[1])
    m.expect(m.axis(node, data) == 1 and m.shape(indices) == (batch, chosen, m.fixed(width)))
    m.expect(not isinstance(count, int) or chosen < count)
    rows = edit.tensor(_column_of(indices))

    @cache
    def is_moved(value: ir.Value, steps: int = _MOST_STEPS) -> bool:
        """Whether only the choice reads it, and a matrix product is among the steps that make it."""
        maker = value.producer()
        if maker is None or not steps or value.is_graph_output() or len(value.uses()) != 1:
            return False
        if m.attempt(m.shape, value, 3) is None or m.shape(value)[:2] != (batch, count):
            return False
        if m.kind(maker) == "MatMul":
            return m.rank(m.operand(maker, 1)) == 2
        return m.kind(maker) in _ELEMENTWISE and any(is_moved(each, steps - 1) for each in m.operands(maker))

    def picked(value: ir.Value, steps: int) -> Value:
        sizes = (1, 1, 1, *m.shape(value))[-3:]
        if sizes[1] == 1:
            return edit.tensor(value)
        m.expect(sizes[1] == count)
        shape = (rows.shape[0], chosen, m.fixed(sizes[2]))
        if not is_moved(value, steps):
            whole = edit.tensor(value)
            if m.shape(value)[:-2] != (batch,):
                whole = edit.op("Expand", whole, edit.vector([edit.size(rows, 0), 1, 1]))
            return edit.op("GatherElements", whole, edit.op("Expand", rows, [shape[2]]), axis=1)
        maker = m.producer(value, "MatMul", *_ELEMENTWISE)
        edit.absorb(maker)
        first, *others = m.operands(maker)
        rest = [
            edit.tensor(each) if maker.op_type == "MatMul" else picked(each, steps - 1) for each in others
        ]
        kind = Type(Type.of(value).dtype, shape)
        return edit.emit(maker.op_type, [picked(first, steps - 1), *rest], [kind], **maker.attributes)[0]

    m.expect(is_moved(data))
    return picked(data, _MOST_STEPS)


def _column_of(indices: ir.Value) -> ir.Value:
    """The one column of which all of `indices` are copies."""
    column = indices
    while m.shape(column, 3)[2] != 1:
        column = m.operand(m.producer(column, "Tile", "Expand"))
    m.expect(m.shape(column)[:2] == m.shape(indices)[:2])
    return column

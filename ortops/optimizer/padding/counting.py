"""Arithmetic on the number of rows, and the nodes that make a tensor with that many."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.values import Value
from ortops.optimizer.padding.rows import Count, Counts, Form, Padded, Rows, Tensors

Handler = Callable[[Tensors, ir.Node], Sequence[Form]]


def _result(t: Tensors, node: ir.Node, items: Sequence[Count | None]) -> list[Form]:
    forms = [t.forms.get(each) for each in node.inputs]
    inputs = [
        form.tensor if isinstance(form, Counts | Padded) else each and t.plain(each)
        for each, form in zip(node.inputs, forms, strict=True)
    ]
    [tensor] = t.g.copy(node, inputs)
    m.expect(tensor.dtype.kind == "i" and tensor.count == len(items) and tensor.rank <= 1)
    return [Counts(tensor, tuple(items)) if any(items) else tensor]


def shape(t: Tensors, node: ir.Node) -> list[Form]:
    x = t.padded(node.inputs[0])
    items = [Count(x.rows) if axis == x.axis else None for axis in range(x.tensor.rank)]
    return _result(t, node, items[m.attribute(node, "start") : m.attribute(node, "end")])


def _same(t: Tensors, node: ir.Node) -> list[Form]:
    t.plain_inputs(node, 1)
    return _result(t, node, t.counts(node.inputs[0]).items)


def _concat(t: Tensors, node: ir.Node) -> list[Form]:
    return _result(t, node, [item for each in node.inputs for item in t.counts(each).items])


def _gather(t: Tensors, node: ir.Node) -> list[Form]:
    items, indices = t.counts(node.inputs[0]).items, m.constant(m.operand(node, 1)).ravel()
    m.expect(all(-len(items) <= index < len(items) for index in indices))
    return _result(t, node, [items[index] for index in indices])


def _slice(t: Tensors, node: ir.Node) -> list[Form]:
    _, start, end = m.cut(node)
    return _result(t, node, t.counts(node.inputs[0]).items[m.scalar(start) : m.scalar(end)])


def _arithmetic(t: Tensors, node: ir.Node) -> list[Form]:
    value, number = m.with_scalar(node)
    count = t.count(value)
    m.expect(count.limit is None and (number == 0 if node.op_type == "Add" else number > 0))
    if node.op_type == "Min":
        return _result(t, node, [_at_most(count.rows, int(number))])
    return _result(t, node, [count if node.op_type == "Add" else Count(t.repeated(count.rows, int(number)))])


def _at_most(rows: Rows, limit: int) -> Count:
    return Count(rows) if rows.most and rows.most <= limit else Count(rows, limit)


def _least(t: Tensors, node: ir.Node) -> list[Form]:
    pair = m.operands(m.source(node, 0, "Concat"))
    m.expect(len(pair) == 2)
    number, value = pair[::-1] if isinstance(t.forms.get(pair[0]), Counts) else pair
    m.expect(t.count(value).limit is None and m.scalar(number) > 0)
    return _result(t, node, [_at_most(t.count(value).rows, m.scalar(number))])


def broadcast_to_rows(t: Tensors, node: ir.Node) -> list[Padded]:
    """ConstantOfShape or Expand, to a shape that has one count in it."""
    sizes = t.counts(node.inputs[-1])
    places = [(index - len(sizes.items), item) for index, item in enumerate(sizes.items) if item]
    m.expect(len(places) == 1 and places[0][1].limit is None)
    (axis, count), inputs = places[0], []
    if node.op_type == "Expand":
        inputs = [operand_beside(t, node.inputs[0], count, axis)]
    return t.again(node, [*inputs, sizes.tensor], count.rows)


def operand_beside(t: Tensors, value: ir.Value | None, count: Count, axis: int) -> Value:
    """An operand that is broadcast with rows along `axis`, which counts from the back."""
    if t.is_padded(value):
        x = t.padded(value)
        m.expect(x.rows is count.rows and x.axis - x.tensor.rank == axis and x.is_plain)
        return x.tensor
    tensor = t.plain(value)
    m.expect(tensor.type.has_rank and (tensor.rank < -axis or tensor.shape[axis] == 1))
    return tensor


def _range(t: Tensors, node: ir.Node) -> list[Padded]:
    count, end = t.count(node.inputs[1]), t.counts(node.inputs[1]).tensor
    m.expect(m.scalar(m.operand(node)) == 0 and m.scalar(m.operand(node, 2)) == 1)
    m.expect(count.limit is None and count.rows.real_first)
    return t.again(node, [t.plain(node.inputs[0]), end, t.plain(node.inputs[2])], count.rows)


HANDLERS: dict[str, list[Handler]] = {
    **{kind: [_same] for kind in ("Abs", "Identity", "Cast", *m.VIEWS)},
    **{kind: [_arithmetic] for kind in ("Add", "Mul", "Min")},
    **{kind: [broadcast_to_rows] for kind in ("ConstantOfShape", "Expand")},
    "Concat": [_concat],
    "Gather": [_gather],
    "Slice": [_slice],
    "ReduceMin": [_least],
    "Range": [_range],
}

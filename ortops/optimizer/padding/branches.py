"""The `If` nodes that ask how many rows there are. With padding, one path serves for both answers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.walking import with_bodies
from ortops.optimizer.clues import SUPPRESSIONS
from ortops.optimizer.padding.choosing import without_padding
from ortops.optimizer.padding.rows import Count, Counts, Form, Padded, Rows, Tensors

Carry = Callable[[Tensors, ir.Node], bool]


def guarded_choice(carry: Carry, t: Tensors, node: ir.Node) -> list[Padded]:
    """torchvision's `nothing if boxes.numel() == 0 else some of the boxes`."""
    amount, zero = _comparison(node, "Equal")
    measure = m.source(m.producer(amount, "ReduceProd"), 0, "Shape")
    rows = t.padded(measure.inputs[0]).rows
    empty, branch = _branches(node)
    m.expect(zero == 0 and not measure.attributes)
    m.expect(all(m.shape(m.origin(each)) == (0,) for each in empty.outputs))
    _inline(carry, t, branch)
    results = [t.padded(each) for each in branch.outputs]
    m.expect(all(each.tensor.rank == 1 and each.rows.is_empty_with(rows) for each in results))
    return results


def placeholder_row(carry: Carry, t: Tensors, node: ir.Node) -> list[Form]:
    """Paddle's `(a constant row, 1) if count == 0 else (the rows, count)`."""
    amount, zero = _comparison(node, "Equal")
    g, count, (empty, branch) = t.g, t.count(amount), _branches(node)
    old = count.rows
    m.expect(zero == 0 and count.limit is None and old.real_first)
    length = m.fixed(old.is_real.shape[0])
    m.expect(length > 0)
    placeholders = [m.constant(m.origin(each)) for each in empty.outputs]
    _inline(carry, t, branch)
    at_least_one = g.op("Max", old.count, 1)
    rows = Rows(g, g.arange(length) < at_least_one, length, True, known_count=at_least_one)

    def either(placeholder: np.ndarray, value: ir.Value) -> Form:
        if t.is_padded(value):
            x = t.padded(value)
            m.expect(x.rows is old and x.axis == 0 and x.is_plain)
            m.expect(placeholder.shape == (1, *x.tensor.shape[1:]))
            return Padded(x.filled(g.constant(placeholder)), 0, rows)
        counts = t.counts(value)
        m.expect(counts.items == (count,) and placeholder.shape == counts.tensor.shape)
        m.expect(placeholder.item() in (0, 1))
        return Counts(counts.tensor, (Count(rows),)) if placeholder.item() else counts

    return [either(*pair) for pair in zip(placeholders, branch.outputs, strict=True)]


def best_if_too_many(t: Tensors, node: ir.Node) -> list[Padded]:
    """Paddle's `boxes[topk(scores, k)] if len(scores) > k else boxes`. The latter keeps the boxes' order."""
    amount, k = _comparison(node, "Greater")
    g, (many, few) = t.g, _branches(node)
    m.expect(len(node.outputs) == 1)
    taking = m.producer(m.origin(many.outputs[0]), "Gather")
    ranking = m.source(taking, 1, "TopK")
    boxes, scores = t.padded(m.operand(taking)), t.padded(m.operand(ranking))
    m.expect(m.origin(few.outputs[0]) is m.operand(taking) and m.operand(taking, 1) is ranking.outputs[1])
    m.expect(m.attribute(ranking, "largest", 1) and m.attribute(ranking, "sorted", 1))
    m.expect(t.count(amount) == Count(boxes.rows) and m.scalar(m.operand(ranking, 1)) == k)
    m.expect(scores.rows is boxes.rows and scores.tensor.rank == 1 and scores.tensor.dtype == np.float32)
    m.expect(boxes.axis == m.axis(taking, m.operand(taking)) == 0 and boxes.is_plain)
    old, length = boxes.rows, m.fixed(scores.tensor.shape[0])
    m.expect(0 < k <= length <= 2**24)  # Up to there, float32 tells places apart.
    earliest_first = replace(scores, tensor=g.constant(-np.arange(length), np.float32)).filled(-np.inf)
    keys = g.where(old.count > int(k), without_padding(t, scores, has_threshold=False), earliest_first)
    values, places = g.ops("TopK", keys, [int(k)], results=2)
    rows = Rows(g, values > -np.inf, int(k), True, old)
    return [Padded(g.take(boxes.tensor, places, 0), 0, rows)]


def _comparison(node: ir.Node, kind: str) -> tuple[ir.Value, float]:
    """What the condition compares, and with which number."""
    value = m.operand(node)
    while m.made_by(value, "Cast", *m.VIEWS):
        value = m.operand(m.producer(value, "Cast", *m.VIEWS))
    return m.with_scalar(m.producer(value, kind))


def _branches(node: ir.Node) -> tuple[ir.Graph, ir.Graph]:
    return m.attribute(node, "then_branch"), m.attribute(node, "else_branch")


def _inline(carry: Carry, t: Tensors, branch: ir.Graph) -> None:
    m.expect(not branch.initializers)
    for inner in branch:
        if not carry(t, inner):
            m.expect(m.kind(inner) not in SUPPRESSIONS and list(with_bodies([inner])) == [inner])
            t.forms.update(zip(inner.outputs, t.g.copy(inner, t.plain_inputs(inner)), strict=True))

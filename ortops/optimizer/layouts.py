"""Undoing the nodes that only move data."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from ortops.graph import matching as m


def product(sizes: Sequence[m.Size]) -> int:
    return math.prod(map(m.fixed, sizes))


def swapped(value: ir.Value, images: m.Size, rows: m.Size, columns: int, block: int) -> ir.Value:
    """The tensor [images, rows, ...] of which `value` is the transpose.

    Seen as [images, rows, columns, block], it has the elements of `value` with the middle axes exchanged.
    """
    node = m.producer(m.before_views(value), "Transpose")
    source, order = m.operand(node), m.attribute(node, "perm", [])
    m.expect(1 in order[1:])
    sizes, last = m.shape(source), order.index(1)
    m.expect(order == [0, *range(2, last + 1), 1, *range(last + 1, len(sizes))])
    m.expect(m.may_equal(sizes[:2], (images, rows)))
    m.expect((product(sizes[2 : last + 1]), product(sizes[last + 1 :])) == (columns, block))
    return source


def joined(pieces: Sequence[ir.Value], along: int) -> tuple[ir.Value, ir.Value | None]:
    """The tensor that was cut along an axis into these pieces, and where they end if that may be early."""
    first = m.producer(pieces[0], "Split", "Slice")
    whole = m.operand(first)
    if first.op_type == "Split":
        m.expect(list(first.outputs) == list(pieces) and m.axis(first, whole) == along)
        return whole, None
    nodes = [m.producer(piece, "Slice") for piece in pieces]
    axes, starts, ends = zip(*map(m.cut, nodes), strict=True)
    m.expect(set(axes) == {along} and all(m.operand(node) is whole for node in nodes))
    m.expect(m.scalar(starts[0]) == 0)
    for end, start in zip(ends, starts[1:], strict=False):
        m.expect(end is start or m.scalar(end) == m.scalar(start))
    is_whole = m.attempt(lambda: m.scalar(ends[-1]) >= m.fixed(m.size(whole, along)))
    return whole, None if is_whole else ends[-1]


def level_of(value: ir.Value, along: int) -> tuple[ir.Value, int]:
    """The tensor and the index of `tensor[..., index, ...]`, which may have kept that axis."""
    node = m.producer(value, "Gather", "Slice", "Split")
    whole = m.operand(node)
    if node.op_type == "Slice":
        axis, start, end = m.cut(node)
        m.expect(axis == along and m.scalar(end) == m.scalar(start) + 1)
        return whole, m.scalar(start)
    m.expect(m.axis(node, whole) == along)
    if node.op_type == "Gather":
        return whole, m.scalar(m.operand(node, 1))
    m.expect(all(m.size(output, along) == 1 for output in node.outputs))
    return whole, value.index() or 0

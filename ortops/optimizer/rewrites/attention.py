"""Deformable attention as in Deformable DETR, RT-DETR and D-FINE.

They transpose every operand on its way to GridSample, and the result on its way back. Our operator reads and
writes the tensors as they were, so those moves go too.
"""

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.constants import known
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value
from ortops.optimizer.layouts import joined, level_of, product, swapped
from ortops.optimizer.rewrites.attention_core import TITLE, Sampling, attend, sampling


@rewrite(TITLE, "Transpose")
def attention(node: ir.Node, edit: Edit) -> Value:
    m.expect(m.attribute(node, "perm") == [0, 2, 1])
    core = sampling(m.producer(m.before_views(m.operand(node)), "ReduceSum"))
    images, width, queries = m.shape(m.operand(node), rank=3)
    heads, points = m.fixed(width) // core.channels, sum(core.points)
    m.expect(heads * core.channels == width and m.may_equal([queries], m.shape(core.weights)[2:3]))
    by_query = (images, queries, heads)
    weights = swapped(core.weights, *by_query, points)
    locations, coordinates = _unit_coordinates(_locations(core, by_query))
    cells, end = _value(core, images, width)
    value = edit.tensor(cells)
    if end is not None:
        value = edit.op("Slice", value, [0], edit.cast(edit.tensor(end), np.int64), [1])
    return attend(
        edit,
        core,
        edit.op("Reshape", value, [0, 0, heads, core.channels]),
        edit.op("Reshape", locations, [0, 0, heads, points, 2]),
        edit.op("Reshape", weights, [0, 0, heads, points]),
        level_shapes=_level_shapes(core, edit),
        coordinates=coordinates,
    )


def _value(core: Sampling, images: m.Size, width: int) -> tuple[ir.Value, ir.Value | None]:
    """The tensor [N, S, ...] that was cut into levels before or after a transpose, and where they end."""
    flat = [m.before_views(map_) for map_ in core.maps]
    m.expect(all(m.size(map_, 1) == core.channels for map_ in core.maps))
    if m.made_by(flat[0], "Split", "Slice"):
        whole, end = joined(flat, along=2)
        m.expect(m.may_equal(m.shape(whole)[:-1], m.shape(core.maps[0])[:2]))
        return swapped(whole, images, m.size(whole, 2), width, 1), end
    cells = [m.size(m.operand(m.producer(level, "Transpose")), 1) for level in flat]
    levels = [swapped(level, images, count, width, 1) for level, count in zip(flat, cells, strict=True)]
    if len(levels) == 1:
        return levels[0], None
    pieces = [m.before_views(level) for level in levels]
    for piece, count in zip(pieces, cells, strict=True):
        m.expect(m.may_equal(m.shape(piece)[:2], (images, count)))
    return joined(pieces, along=1)


def _locations(core: Sampling, by_query: tuple[m.Size, m.Size, int]) -> ir.Value:
    """The tensor [N, Q, heads, ...] of all grids."""
    if len(core.grids) > 1 and m.made_by(core.grids[0], "Split", "Slice"):
        whole, end = joined(core.grids, along=2)
        m.expect(end is None)
        return swapped(whole, *by_query, 2 * sum(core.points))
    levels = [
        swapped(grid, *by_query, 2 * count) for grid, count in zip(core.grids, core.points, strict=True)
    ]
    if len(levels) == 1:
        return levels[0]
    wholes, indices = zip(*(level_of(m.before_views(level), along=3) for level in levels), strict=True)
    whole, sizes = wholes[0], m.shape(wholes[0])
    m.expect(set(wholes) == {whole} and indices == tuple(range(len(levels))))
    m.expect(m.may_equal(sizes[:2], by_query[:2]) and sizes[2:4] == (by_query[2], len(levels)))
    m.expect(product(sizes[4:]) == 2 * core.points[0])
    return whole


def _unit_coordinates(grid: ir.Value) -> tuple[ir.Value, str]:
    """Drops `2 * x - 1`, which our operator computes with the same rounding."""
    try:
        doubled, one = m.with_scalar(m.producer(grid, "Sub"))
        x, two = m.with_scalar(m.producer(doubled, "Mul"))
        m.expect((one, two) == (1, 2) and x.dtype == ir.DataType.FLOAT)
    except m.NoMatch:
        return grid, "grid"
    return x, "unit"


def _level_shapes(core: Sampling, edit: Edit) -> Value | np.ndarray:
    """Sizes that vary are read from each Reshape's target, since the maps themselves will be gone."""
    sizes = [m.shape(map_)[2:] for map_ in core.maps]
    if all(isinstance(size, int) for pair in sizes for size in pair):
        return np.array(sizes, np.int64)
    sides = []
    for map_ in core.maps:
        target = m.parts(m.operand(m.producer(map_, "Reshape"), 1), along=0)
        m.expect([m.shape(part) for part in target[-2:]] == [(1,), (1,)])
        m.expect(all(known(part) is None or m.scalar(part) > 0 for part in target[-2:]))
        sides += target[-2:]
    return edit.op("Reshape", edit.op("Concat", *sides, axis=0), [-1, 2])

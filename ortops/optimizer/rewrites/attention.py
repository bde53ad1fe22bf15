"""Multi-scale deformable attention spelled with GridSample. With B = images * heads:

    y[B, D, Q] = sum(concat(GridSample(maps[l][B, D, H, W], grids[l][B, Q, P, 2])) * weights[B, 1, Q, P], -1)

Models transpose every operand to get there, and the result to get back. Where those moves can be proved to
be the usual ones they go too. Elsewhere each head is treated as an image, which needs only the shapes above.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ortops import ops
from ortops.optimizer import matching as m
from ortops.optimizer.edit import Edit, rewrite
from ortops.optimizer.layouts import joined, level_of, product, swapped


@dataclass(frozen=True)
class _Core:
    samplers: list[ir.Node]
    maps: list[ir.Value]
    grids: list[ir.Value]
    weights: ir.Value
    points: list[int]
    channels: int


def _core(total: ir.Node) -> _Core:
    m.expect(m.setting(total, 1, "axes") in ([-1], [3]) and not m.attribute(total, "keepdims", 1))
    samples, weights = m.operands(m.source(total, 0, "Mul"))
    if m.shape(weights)[1:2] != (1,) or m.attempt(_samplers, samples) is None:
        samples, weights = weights, samples
    samplers = _samplers(samples)
    maps, grids = ([m.operand(node, index) for node in samplers] for index in range(2))
    for node, map_ in zip(samplers, maps, strict=True):
        m.expect(m.attribute(node, "mode", "linear") in ("linear", "bilinear") and m.rank(map_) == 4)
        m.expect(
            m.attribute(node, "padding_mode", "zeros") == "zeros" and not m.attribute(node, "align_corners")
        )
    m.expect(all(value.dtype in m.FLOATS for value in (*maps, *grids)) and len(samplers) <= 16)
    points = [m.fixed(m.shape(node.outputs[0])[3]) for node in samplers]
    batch, channels, queries, _ = m.shape(samplers[0].outputs[0])
    m.expect(
        m.shape(samples)[1::2] == (m.fixed(channels), sum(points))
        and m.shape(weights)[1::2] == (1, sum(points))
    )
    for value in (samples, weights):
        m.expect(m.may_equal(m.shape(value)[::2], (batch, queries)))
    m.expect([size == 1 for size in m.shape(weights)[::2]] == [batch == 1, queries == 1])  # No broadcast.
    return _Core(samplers, maps, grids, weights, points, channels)


def _samplers(samples: ir.Value) -> list[ir.Node]:
    """The GridSample nodes whose points were concatenated, or stacked and flattened."""
    levels = m.parts(m.before_views(samples), along=3)
    samplers = [m.producer(m.before_views(level), "GridSample") for level in levels]
    for level, node in zip(levels, samplers, strict=True):
        m.expect(
            m.rank(node.outputs[0]) == 4 and m.may_equal(m.shape(level)[:3], m.shape(node.outputs[0])[:3])
        )
    return samplers


_TITLE = "deformable attention spelled with GridSample -> DeformableAttention"


@rewrite(_TITLE, "Transpose")
def attention_in_place(node: ir.Node, edit: Edit) -> ir.Value:
    m.expect(m.attribute(node, "perm") == [0, 2, 1])
    core = _core(m.producer(m.before_views(m.operand(node)), "ReduceSum"))
    images, width, queries = m.shape(m.operand(node))
    heads, points = m.fixed(width) // core.channels, sum(core.points)
    m.expect(heads * core.channels == width and m.may_equal([queries], m.shape(core.weights)[2:3]))
    by_query = (images, queries, heads)
    weights = swapped(core.weights, *by_query, points)
    locations, coordinates = _unit_coordinates(_locations(core, by_query))
    value, end = _value(core, images, width)
    if end is not None:
        value = edit.op("Slice", value, [0], edit.op("Cast", end, to=ir.DataType.INT64), [1])
    edit.absorb(*core.samplers)
    return edit.ours(
        ops.DeformableAttention,
        value=edit.op("Reshape", value, [0, 0, heads, core.channels]),
        level_shapes=_level_shapes(core, edit),
        locations=edit.op("Reshape", locations, [0, 0, heads, points, 2]),
        weights=edit.op("Reshape", weights, [0, 0, heads, points]),
        points_per_level=core.points,
        coordinates=coordinates,
    )


def _value(core: _Core, images: m.Size, width: int) -> tuple[ir.Value, ir.Value | None]:
    """The tensor [N, S, ...] that was cut into levels before or after a transpose, and where they end."""
    flat = [m.before_views(map_) for map_ in core.maps]
    m.expect(all(m.shape(map_)[1] == core.channels for map_ in core.maps))
    if m.made_by(flat[0], "Split", "Slice"):
        whole, end = joined(flat, along=2)
        m.expect(m.may_equal(m.shape(whole)[:-1], m.shape(core.maps[0])[:2]))
        return swapped(whole, images, m.shape(whole)[2], width, 1), end
    cells = [m.shape(m.operand(m.producer(level, "Transpose")))[1] for level in flat]
    levels = [swapped(level, images, count, width, 1) for level, count in zip(flat, cells, strict=True)]
    if len(levels) == 1:
        return levels[0], None
    pieces = [m.before_views(level) for level in levels]
    m.expect(
        all(
            m.may_equal(m.shape(piece)[:2], (images, count))
            for piece, count in zip(pieces, cells, strict=True)
        )
    )
    return joined(pieces, along=1)


def _locations(core: _Core, by_query: tuple[m.Size, m.Size, int]) -> ir.Value:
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
    whole, _ = level_of(m.before_views(levels[0]), along=3)
    m.expect(
        [level_of(m.before_views(it), along=3) for it in levels] == [(whole, i) for i in range(len(levels))]
    )
    m.expect(
        m.may_equal(m.shape(whole)[:2], by_query[:2]) and m.shape(whole)[2:4] == (by_query[2], len(levels))
    )
    m.expect(product(m.shape(whole)[4:]) == 2 * core.points[0])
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


def _level_shapes(core: _Core, edit: Edit) -> ir.Value | np.ndarray:
    """Sizes that vary are read from each Reshape's target, since the maps themselves will be gone."""
    sizes = [m.shape(map_)[2:] for map_ in core.maps]
    if all(isinstance(size, int) for pair in sizes for size in pair):
        return np.array(sizes, np.int64)
    sides = []
    for map_ in core.maps:
        target = m.parts(m.operand(m.producer(map_, "Reshape"), 1), along=0)
        m.expect([m.shape(part) for part in target[-2:]] == [(1,), (1,)])
        m.expect(all((m.attempt(m.scalar, part) or 1) > 0 for part in target[-2:]))
        sides += target[-2:]
    return edit.op("Reshape", edit.op("Concat", *sides, axis=0), [-1, 2])


@rewrite(_TITLE, "ReduceSum")
def attention_by_head(node: ir.Node, edit: Edit) -> ir.Value:
    core = _core(node)
    edit.absorb(*core.samplers)
    cells = edit.op("Concat", *(edit.op("Reshape", map_, [0, 0, -1]) for map_ in core.maps), axis=2)
    shapes = edit.op("Concat", *(edit.op("Shape", map_) for map_ in core.maps), axis=0)
    result = edit.ours(
        ops.DeformableAttention,
        value=edit.unsqueeze(edit.op("Transpose", cells, perm=[0, 2, 1]), 2),
        level_shapes=edit.op("Gather", edit.op("Reshape", shapes, [-1, 4]), [2, 3], axis=1),
        locations=edit.unsqueeze(edit.op("Concat", *core.grids, axis=2), 2),
        weights=edit.op("Transpose", core.weights, perm=[0, 2, 1, 3]),
        points_per_level=core.points,
        coordinates="grid",
    )
    return edit.op("Transpose", result, perm=[0, 2, 1])

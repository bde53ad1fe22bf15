"""Deformable attention."""

import numpy as np

from ortops import ops
from ortops.errors import Unsupported
from ortops.graph.builder import Builder
from ortops.graph.values import Value
from ortops.lowering.base import Outputs, lowers
from ortops.lowering.steps import columns, reshaped, sizes, total

# A sample this far out reads only zeros, even on a level of one cell.
_OUTSIDE = 3


@lowers(ops.DeformableAttention)
def _deformable_attention(
    g: Builder,
    op: ops.DeformableAttention,
    value: Value,
    level_shapes: Value,
    locations: Value,
    weights: Value,
) -> Outputs:
    """It lowers to one `GridSample` for each level, so the number of levels must be fixed."""
    levels = len(op.points_per_level) or level_shapes.shape[0]
    if not isinstance(levels, int):
        raise Unsupported("a number of levels that is not known before the model runs")
    batch, _, heads, depth = sizes(g, value)
    _, queries, _, points = sizes(g, weights)
    # Each head is an image of its own.
    maps = reshaped(g, g.transpose(value, [0, 2, 3, 1]), batch * heads, depth, g.size(value, 1))
    grid = reshaped(g, g.transpose(locations, [0, 2, 1, 3, 4]), batch * heads, queries, points, 2)
    weights = reshaped(g, g.transpose(weights, [0, 2, 1, 3]), batch * heads, queries, points)
    weights = g.unsqueeze(weights + total(g, grid * 0, [3]), [1])  # NaN where a location is not finite.
    grid = g.clip(grid * 2 - 1 if op.coordinates == "unit" else grid, -_OUTSIDE, _OUTSIDE)

    sums, cell, point = [], g.scalar(0), g.scalar(0)
    counts: list[Value | int] = [*op.points_per_level] or [points / levels] * levels
    for level, count in enumerate(counts):
        height, width = columns(g, g.take(level_shapes, level, 0), 2)
        next_cell, next_point = cell + height * width, point + count
        if count != 0:
            image = reshaped(g, g.slice(maps, [2], cell, next_cell), batch * heads, depth, height, width)
            samples = g.op("GridSample", image, g.slice(grid, [2], point, next_point), align_corners=0)
            sums.append(total(g, samples * g.slice(weights, [3], point, next_point), [3]))
        cell, point = next_cell, next_point
    if not sums:
        return [g.full([batch, queries, heads * depth], 0, np.float32)]
    return [g.transpose(reshaped(g, g.op("Sum", *sums), batch, heads * depth, queries), [0, 2, 1])]

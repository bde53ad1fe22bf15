"""Sampling on a grid."""

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.layout import expand, stack
from ortops.exporters.paddle.values import Value, arguments_of
from ortops.paddle_format.program import Unsupported

# Up to this side, a product with a whole row of the map is faster than GridSample's four reads.
_LARGEST_MASK = 256


@translates("grid_sample", "grid_sampler(X, Grid) -> Output")
def grid_sample(
    g: Graph,
    x: Value,
    grid: Value,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Value:
    if x.rank != 4:
        raise Unsupported(f"an input of rank {x.rank}")
    is_mask = x.shape[1] == 1 and all(side <= _LARGEST_MASK for side in x.shape[2:] if isinstance(side, int))
    if is_mask and (mode, padding_mode) == ("bilinear", "zeros") and (lines := _grid_lines(g, grid)):
        across = _weights(g, lines[0], g.size(x, 3), [-1, 1], align_corners)
        down = _weights(g, lines[1], g.size(x, 2), [1, -1], align_corners)
        return g.op("MatMul", g.op("MatMul", down, x), across)
    return g.op("GridSample", x, grid, mode=mode, padding_mode=padding_mode, align_corners=int(align_corners))


def _grid_lines(g: Graph, grid: Value) -> list[Value]:
    """The x of each column, [N, 1, W], and the y of each row, [N, H, 1], if the grid was made of those.

    Mask R-CNN pastes each mask into the image through such a grid, which takes most of its time.
    """
    stacked = arguments_of(grid, stack)
    if not stacked or g.axis(grid, stacked["axis"]) != 3:
        return []
    lines = []
    for plane, repeated in zip(stacked["tensors"], (1, 2), strict=True):
        expanded = arguments_of(plane, expand)
        if not expanded or expanded["x"].rank != 3 or expanded["x"].shape[repeated] != 1:
            return []
        shape = g.where(g.constant(np.arange(3) == repeated), 1, g.vector(expanded["shape"]))
        lines.append(expand(g, expanded["x"], shape))
    return lines


def _weights(g: Graph, coordinates: Value, count: Value, layout: list[int], align_corners: bool) -> Value:
    """The weight of each of `count` cells, in a row or a column, in a bilinear sample at each coordinate."""
    side, shifted = g.cast(count, coordinates.dtype), g.unsqueeze(coordinates, [1]) + 1
    places = shifted * ((side - 1) / 2) if align_corners else shifted * (side / 2) - 0.5
    return g.op("Relu", 1 - g.op("Abs", places - g.reshape(g.arange(count, side.dtype), layout)))

"""Sampling on a grid."""

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.arithmetic import round_half_away
from ortops.exporters.paddle.translations.layout import expand, stack
from ortops.exporters.paddle.values import Operand, Value, arguments_of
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
    if mode == "nearest":
        cells = [
            _nearest_cell(g, g.take(grid, [at], 3), g.size(x, 3 - at), padding_mode, align_corners)
            for at in (0, 1)
        ]
        return g.op("GridSample", x, g.concat(cells, 3), mode=mode)
    is_mask = x.shape[1] == 1 and all(side <= _LARGEST_MASK for side in x.shape[2:] if isinstance(side, int))
    if is_mask and (mode, padding_mode) == ("bilinear", "zeros") and (lines := _grid_lines(g, grid)):
        across = _weights(g, lines[0], g.size(x, 3), [-1, 1], align_corners)
        down = _weights(g, lines[1], g.size(x, 2), [1, -1], align_corners)
        return g.op("MatMul", g.op("MatMul", down, x), across)
    return g.op("GridSample", x, grid, mode=mode, padding_mode=padding_mode, align_corners=int(align_corners))


def _in_cells(coordinates: Value, side: Value, align_corners: bool) -> Value:
    return (coordinates + 1) * ((side - 1) / 2) if align_corners else (coordinates + 1) * (side / 2) - 0.5


def _nearest_cell(
    g: Graph, coordinates: Value, count: Value, padding_mode: str, align_corners: bool
) -> Value:
    """The coordinate of the centre of the cell that Paddle reads, so that no runtime is left with a tie."""
    side = g.cast(count, coordinates.dtype)
    places = _in_cells(coordinates, side, align_corners)
    if padding_mode == "reflection":
        margin = 0 if align_corners else 0.5
        period, distance = g.clip((side - 1 + 2 * margin) * 2, 1, None), g.op("Abs", places + margin)
        rest = distance - g.op("Floor", distance / period) * period
        places = g.op("Min", rest, period - rest) - margin
    if padding_mode != "zeros":
        places = g.clip(places, 0, side - 1)
    cells = g.op("Round", places) if g.version >= (3, 2) else round_half_away(g, places)
    return (cells * 2 + 1) / side - 1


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
    side = g.cast(count, coordinates.dtype)
    places = _in_cells(g.unsqueeze(coordinates, [1]), side, align_corners)
    return g.op("Relu", 1 - g.op("Abs", places - g.reshape(g.arange(count, side.dtype), layout)))


@translates("affine_grid", "affine_grid(Theta, OutputShape|output_shape) -> Output")
def affine_grid(g: Graph, theta: Value, output_shape: Operand, *, align_corners: bool = True) -> Value:
    """[N, H, W, 2], or [N, D, H, W, 3]: the sum of theta's columns, weighted by x, y, z and 1."""
    shape = g.vector(output_shape)
    if shape.count not in (4, 5):
        raise Unsupported("an output_shape that has neither 4 nor 5 sizes")
    axes = shape.count - 2
    columns = g.unsqueeze(theta, range(1, axes + 1))
    grid = g.take(columns, axes, axes + 2)
    for axis in range(axes):
        count = g.take(shape, -1 - axis, 0)
        side, cells = g.cast(count, theta.dtype), g.arange(count, theta.dtype)
        line = cells * 2 / g.clip(side - 1, 1, None) - 1 if align_corners else (cells * 2 + 1) / side - 1
        grid = grid + g.unsqueeze(line, range(1, axis + 2)) * g.take(columns, axis, axes + 2)
    return grid

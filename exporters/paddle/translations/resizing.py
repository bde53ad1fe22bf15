"""Interpolation to another size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.layout import channels_first
from ortops.exporters.paddle.values import Value
from ortops.paddle_format.program import Unsupported

_METHODS = ("nearest", "bilinear", "bicubic")
_OUTER_CUBIC_WEIGHT = -0.09375  # Of a cell 1.5 away, with a = -0.75.
_SLOTS = "(X, OutSize, SizeTensor*, Scale, data_format=data_layout)"


@translates(
    *(f"{method}_interp" for method in _METHODS), *(f"{method}_interp_v2{_SLOTS}" for method in _METHODS)
)
def interpolate(
    g: Graph,
    x: Value,
    out_size: Value | None,
    size_tensors: list[Value] | None,
    scale_tensor: Value | None,
    *,
    interp_method: str,
    align_corners: bool,
    align_mode: int = 1,
    scale: Sequence[float] = (),
    out_d: int = -1,
    out_h: int = -1,
    out_w: int = -1,
    data_format: str = "NCHW",
) -> Value:
    if x.rank != 4:
        raise Unsupported(f"an input of rank {x.rank}")
    factors = [] if size_tensors else g.numbers(scale_tensor or scale, "a scale")
    if factors and out_size:
        raise Unsupported("both a size and a scale")
    scales = np.broadcast_to(np.array(factors), 2) if factors else None

    def resize(x: Value) -> Value:
        size = (
            g.vector(size_tensors or out_size or [out_h, out_w]) if scales is None else _scaled(g, x, scales)
        )
        if interp_method == "nearest":
            return _nearest(g, x, size, scales, align_corners)
        mode = {"bilinear": "linear", "bicubic": "cubic"}[interp_method]
        if align_corners:
            return _resize(g, x, size, None, mode, "align_corners")
        if mode == "cubic":
            x = _before_the_edge(g, x, size)
        is_asymmetric = align_mode == 1 and mode == "linear"
        return _resize(g, x, size, scales, mode, "asymmetric" if is_asymmetric else "pytorch_half_pixel")

    return channels_first(g, x, data_format, resize)


def _before_the_edge(g: Graph, x: Value, size: Value) -> Value:
    """For a single row or column, Paddle samples half a cell before the first, and ONNX on it."""
    for position, count in enumerate(size.elements() or (None, None)):
        if count == 1 or not isinstance(count, int):
            axis = 2 + position
            second = g.take(x, g.vector([g.clip(g.size(x, axis) - 1, None, 1)]), axis)
            x = g.where(g.take(size, position, 0) < 2, x + (second - x) * _OUTER_CUBIC_WEIGHT, x)
    return x


def _scaled(g: Graph, x: Value, scales: np.ndarray) -> Value:
    """Paddle multiplies in the precision in which it saved the scales."""
    precision = np.float32 if _fits_float32(scales) else np.float64
    return g.cast(g.cast(g.shape(x, 2), precision) * scales, np.int64)


def _fits_float32(scales: np.ndarray) -> bool:
    return np.array_equal(scales, scales.astype(np.float32))


def _resize(g: Graph, x: Value, size: Value, scales: np.ndarray | None, mode: str, coordinates: str) -> Value:
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": coordinates}
    attributes |= {"nearest_mode": "floor"} if mode == "nearest" else {}
    shape = [*x.shape[:2], *(size.elements() or ())]
    if scales is None:
        return g.op("Resize", x, None, None, g.vector([g.shape(x, 0, 2), size]), shape=shape, **attributes)
    factors = np.array([1, 1, *scales], np.float32)
    if _fits_float32(scales):
        return g.op("Resize", x, None, g.constant(factors), shape=shape, **attributes)
    # Rounded up, the scales give Paddle's size or one more.
    factors = np.where(factors < [1, 1, *scales], np.nextafter(factors, np.inf), factors)
    return g.slice(g.op("Resize", x, None, g.constant(factors), **attributes), [2, 3], [0, 0], size)


def _nearest(g: Graph, x: Value, size: Value, scales: np.ndarray | None, align_corners: bool) -> Value:
    """Paddle multiplies by a rounded ratio where ONNX divides, which picks other cells for most scales."""
    ratios = g.cast(size, np.float64) / g.cast(g.shape(x, 2), np.float64)
    factors = ratios.constant if scales is None else scales
    if not align_corners and factors is not None and all(map(_repeats_evenly, factors)):
        return _resize(g, x, size, factors, "nearest", "asymmetric")
    for position in (1, 0):
        count = g.take(size, position, 0)
        old, new = (g.cast(each, np.float32) for each in (g.size(x, 2 + position), count))
        steps = g.arange(count, np.float32)
        if align_corners:
            cells = g.cast(steps * ((old - 1) / g.clip(new - 1, 1, None)), np.float64) + 0.5
        else:
            cells = steps * (old / new if scales is None else 1 / float(scales[position]))
        x = g.take(x, g.cast(cells, np.int64), 2 + position)
    return x


def _repeats_evenly(factor: float) -> bool:
    cells = np.arange(2**16, dtype=np.float32)
    return (
        factor >= 1
        and factor % 1 == 0
        and np.array_equal(np.floor(cells * np.float32(1 / factor)), cells // factor)
    )

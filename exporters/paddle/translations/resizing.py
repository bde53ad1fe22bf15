"""Interpolation to another size, along one, two or three axes."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.layout import channels_first
from ortops.exporters.paddle.values import Value
from ortops.paddle_format.program import Unsupported

_METHODS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")
_SLOTS = "(X, OutSize, SizeTensor*, Scale, data_format=data_layout)"
_CUBIC_COEFFICIENT = -0.75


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
    if not 3 <= x.rank <= 5 or interp_method not in _METHODS:
        raise Unsupported(f"interp_method = {interp_method!r} on an input of rank {x.rank}")
    scales = None if size_tensors else _scales(g, scale_tensor, scale, x.rank - 2)

    def resize(x: Value) -> Value:
        size = _size(g, x, size_tensors or out_size, scales, [out_d, out_h, out_w])
        if interp_method == "nearest":
            return _nearest(g, x, size, scales, align_corners)
        if interp_method == "bicubic":
            return _cubic(g, x, size, scales, align_corners)
        return _linear(g, x, size, scales, align_corners, half_pixel=align_mode == 0)

    return channels_first(g, x, data_format, resize)


@translates(*(f"{method}_interp{_SLOTS}" for method in _METHODS))
def interpolate_v1(
    g: Graph,
    x: Value,
    out_size: Value | None,
    size_tensors: list[Value] | None,
    scale_tensor: Value | None,
    *,
    interp_method: str,
    align_corners: bool = True,
    align_mode: int = 1,
    scale: float = 0,
    out_d: int = -1,
    out_h: int = -1,
    out_w: int = -1,
    data_format: str = "NCHW",
) -> Value:
    """Here a scale gives only the size, and the positions follow from the two sizes."""
    scales = _scales(g, scale_tensor, [scale] if scale > 0 else [], x.rank - 2)
    settings: dict[str, Any] = {"align_corners": align_corners, "align_mode": align_mode}

    def resize(x: Value) -> Value:
        size = _size(g, x, size_tensors or out_size, scales, [out_d, out_h, out_w])
        return interpolate(g, x, size, None, None, interp_method=interp_method, **settings)

    return channels_first(g, x, data_format, resize)


def _scales(g: Graph, tensor: Value | None, numbers: Sequence[float], axes: int) -> Value | None:
    """One scale for each axis, in the precision in which Paddle multiplies by it."""
    if tensor is None and not numbers:
        return None
    scales = tensor or g.constant(numbers, np.float64 if g.version >= (3, 3) else np.float32)
    return g.expand(g.reshape(scales, [-1]), [axes])


def _size(
    g: Graph, x: Value, given: Value | list[Value] | None, scales: Value | None, fixed: list[int]
) -> Value:
    if given or scales is None:
        return g.vector(given or fixed[2 - x.rank :])
    return g.cast(g.cast(g.shape(x, 2), scales.dtype) * scales, np.int64)


def _steps(g: Graph, x: Value, size: Value, scales: Value | None, align_corners: bool) -> Value:
    """For each axis, the distance in the input between two cells of the result."""
    old, new = (g.cast(each, np.float32) for each in (g.shape(x, 2), size))
    if align_corners:
        steps = (old - 1) / g.clip(new - 1, 1, None)
    elif scales is None:
        steps = old / new
    else:
        steps = g.cast(1 / g.cast(scales, np.float64), np.float32)
    is_copied = g.op("ReduceMax", g.op("Abs", old - new)).equals(0)  # whatever the scale
    return g.where(is_copied, 1, g.where(new > 1, steps, 0))


def _positions(g: Graph, size: Value, steps: Value, axis: int, half_pixel: bool) -> Value:
    """Where in the input each cell of the result lies along a spatial axis."""
    cells, step = g.arange(g.take(size, axis, 0), np.float32), g.take(steps, axis, 0)
    return (cells + 0.5) * step - 0.5 if half_pixel else cells * step


def _blend(g: Graph, x: Value, axis: int, first: Value, weights: Sequence[Value]) -> Value:
    """Weights the cells from `first` on along a spatial axis. Beyond its ends, the outer cells repeat."""
    start, last = g.cast(first, np.int64), g.size(x, 2 + axis) - 1
    terms = (
        g.take(x, g.clip(start + offset, 0, last), 2 + axis)
        * g.unsqueeze(g.cast(weight, x.dtype), range(1, x.rank - 2 - axis))
        for offset, weight in enumerate(weights)
    )
    return reduce(Value.__add__, terms)


def _resize(g: Graph, x: Value, size: Value, scales: np.ndarray | None, **attributes: Any) -> Value:
    shape = [*x.shape[:2], *(size.elements() or ())]
    if scales is None:
        return g.op("Resize", x, None, None, g.vector([g.shape(x, 0, 2), size]), shape=shape, **attributes)
    return g.op("Resize", x, None, g.constant([1, 1, *scales], np.float32), shape=shape, **attributes)


def _nearest(g: Graph, x: Value, size: Value, scales: Value | None, align_corners: bool) -> Value:
    """Paddle multiplies by a rounded ratio where ONNX divides, which picks other cells for most scales."""
    factors = (scales or g.cast(size, np.float64) / g.cast(g.shape(x, 2), np.float64)).constant
    if not align_corners and factors is not None and all(map(_repeats_evenly, factors)):
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return _resize(g, x, size, factors, mode="nearest", **attributes)
    steps = _steps(g, x, size, scales, align_corners)
    for axis in reversed(range(x.rank - 2)):
        cells = _positions(g, size, steps, axis, half_pixel=False)
        x = g.take(x, g.cast(g.cast(cells, np.float64) + 0.5 if align_corners else cells, np.int64), 2 + axis)
    return x


def _repeats_evenly(factor: float) -> bool:
    cells = np.arange(2**16, dtype=np.float32)
    return (
        factor >= 1
        and factor % 1 == 0
        and np.array_equal(np.floor(cells * np.float32(1 / factor)), cells // factor)
    )


def _linear(
    g: Graph, x: Value, size: Value, scales: Value | None, align_corners: bool, half_pixel: bool
) -> Value:
    if align_corners:
        return _resize(g, x, size, None, mode="linear", coordinate_transformation_mode="align_corners")
    if scales is None or _suits_resize(scales):
        mode = "pytorch_half_pixel" if half_pixel else "asymmetric"
        factors = None if scales is None else scales.constant
        return _resize(g, x, size, factors, mode="linear", coordinate_transformation_mode=mode)
    steps = _steps(g, x, size, scales, align_corners)
    for axis in reversed(range(x.rank - 2)):
        positions = _positions(g, size, steps, axis, half_pixel)
        first = g.op("Floor", positions)
        x = _blend(g, x, axis, first, [1 - (positions - first), positions - first])
    return x


def _suits_resize(scales: Value) -> bool:
    """Resize takes float32 scales, and need not copy an input whose size a scale just above 1 keeps."""
    fixed = scales.constant
    if fixed is None or not np.array_equal(fixed, fixed.astype(np.float32)):
        return False
    return bool(np.all(fixed == 1) or np.any((fixed < 1) | (fixed >= 2)))


def _cubic(g: Graph, x: Value, size: Value, scales: Value | None, align_corners: bool) -> Value:
    """Without Resize, which ONNX Runtime moves between transposes into a layout that it cannot shrink."""
    steps, a = _steps(g, x, size, scales, align_corners), _CUBIC_COEFFICIENT

    def near(distance: Value) -> Value:
        return (distance * (a + 2) - (a + 3)) * distance * distance + 1

    def far(distance: Value) -> Value:
        return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a

    for axis in reversed(range(x.rank - 2)):
        positions = _positions(g, size, steps, axis, half_pixel=not align_corners)
        cell = g.op("Floor", positions)
        past = positions - cell
        x = _blend(g, x, axis, cell - 1, [far(past + 1), near(past), near(1 - past), far(2 - past)])
    return x

"""The tensor operators. Sums are taken in float64."""

import math
from typing import Any

import numpy as np

from ortops import ops
from ortops.errors import OrtopsError
from ortops.reference.base import Array, compute


def _window_sums(values: Array, before: int, after: int) -> Array:
    sums = np.empty_like(values)
    for channel in range(values.shape[1]):
        sums[:, channel] = values[:, max(channel - before, 0) : channel + after + 1].sum(axis=1)
    return sums


def _reach(op: Any) -> tuple[int, int]:
    before = (op.size - 1) // 2 if op.before is None else op.before
    return before, op.size - 1 - before


def _divisor(op: Any, x: Array) -> Array:
    return op.k + op.alpha * _window_sums(x.astype(np.float64) ** 2, *_reach(op))


@compute.register
def _cross_map_norm(op: ops.CrossMapNorm, x: Array) -> tuple[Array]:
    return (x * _divisor(op, x) ** -op.beta,)


@compute.register
def _cross_map_norm_grad(op: ops.CrossMapNormGrad, dy: Array, x: Array) -> tuple[Array]:
    before, after = _reach(op)
    divisor = _divisor(op, x)
    direct = dy * divisor**-op.beta
    return (direct - _window_sums(direct * x / divisor, after, before) * x * 2 * op.alpha * op.beta,)


def _axes(op: Any, x: Array) -> tuple[int, ...]:
    return tuple(op.axes or range(x.ndim))


def _count(op: Any, x: Array) -> int:
    return math.prod(x.shape[axis] for axis in _axes(op, x))


def _reduce_keeping_dims(op: Any, x: Array) -> Array:
    is_float = x.dtype.kind == "f"
    if op.reduction in ("max", "min"):
        lowest, highest = (-np.inf, np.inf) if is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        pick, start = (np.maximum, lowest) if op.reduction == "max" else (np.minimum, highest)
        return pick.reduce(x, _axes(op, x), keepdims=True, initial=start)
    total = x.sum(_axes(op, x), np.float64 if is_float else np.int64, keepdims=True)
    count = _count(op, x)
    if op.reduction == "sum":
        return total.astype(x.dtype)
    if is_float:
        return total / count
    if count == 0 and total.size:
        raise OrtopsError("Reduce: x: expected elements to take an integer mean of")
    return (total - np.fmod(total, count)) // count


@compute.register
def _reduce(op: ops.Reduce, x: Array) -> tuple[Array]:
    y = _reduce_keeping_dims(op, x)
    return (y if op.keepdims else y.squeeze(_axes(op, x)),)


@compute.register
def _reduce_grad(op: ops.ReduceGrad, dy: Array, x: Array) -> tuple[Array]:
    dy = dy if op.keepdims else np.expand_dims(dy, _axes(op, x))
    if op.reduction in ("sum", "mean"):
        return (np.broadcast_to(dy / _count(op, x) if op.reduction == "mean" else dy, x.shape),)
    wins = x == _reduce_keeping_dims(op, x)
    return (np.where(wins, dy / wins.sum(_axes(op, x), keepdims=True) if op.ties == "split" else dy, 0),)


def _window(op: Any, x: Array, shape: Array | None, offsets: Array | None) -> tuple[slice, ...]:
    sizes = op.shape or [-1] * x.ndim if shape is None else shape
    starts = op.offsets or [0] * x.ndim if offsets is None else offsets
    window = []
    for dim, start, size in zip(x.shape, starts, sizes, strict=True):
        end = dim if size == -1 else start + size
        if not 0 <= start <= end <= dim:
            raise OrtopsError(
                f"{type(op).__name__}: expected a window inside {x.shape}, got {sizes} at {starts}"
            )
        window.append(slice(start, end))
    return tuple(window)


@compute.register
def _crop(op: ops.CropTensor, x: Array, shape: Array | None, offsets: Array | None) -> tuple[Array]:
    return (x[_window(op, x, shape, offsets)].copy(),)


@compute.register
def _crop_grad(
    op: ops.CropTensorGrad, dy: Array, x: Array, shape: Array | None, offsets: Array | None
) -> tuple[Array]:
    dx = np.zeros_like(x)
    dx[_window(op, x, shape, offsets)] = dy
    return (dx,)


@compute.register
def _gumbel_softmax(op: ops.GumbelSoftmax, x: Array, uniform: Array | None) -> tuple[Array, Array]:
    """Its own noise is NumPy's: the same distribution as the kernels', but other draws."""
    if x.size == 0:
        return x, x
    if uniform is None:
        uniform = np.random.default_rng(None if op.seed is None else op.seed % 2**64).random(x.shape)
    noisy = x - np.log(-np.log(np.clip(uniform.astype(np.float64), 2.0**-126, 1 - 2.0**-24)))
    weights = np.exp((noisy - noisy.max(op.axis, keepdims=True)) / op.temperature)
    soft = weights / weights.sum(op.axis, keepdims=True)
    if not op.hard:
        return soft, soft
    hard = np.zeros_like(soft)
    np.put_along_axis(hard, noisy.argmax(op.axis, keepdims=True), 1, op.axis)
    return np.where(np.isnan(soft), np.nan, hard), soft


@compute.register
def _gumbel_softmax_grad(op: ops.GumbelSoftmaxGrad, dy: Array, soft: Array) -> tuple[Array]:
    expected = (dy.astype(np.float64) * soft).sum(op.axis, keepdims=True)
    return (soft * (dy - expected) / op.temperature,)

"""The tensor operators and their gradients."""

import math
from typing import Any

import numpy as np

from ortops import ops
from ortops.errors import Unsupported
from ortops.graph.builder import END, Builder
from ortops.graph.values import Value
from ortops.lowering.base import Outputs, lowers
from ortops.lowering.steps import extended, sizes, total

_WIDEST_WINDOW = 4096


def _window_sums(g: Builder, x: Value, before: int, after: int) -> Value:
    """Not `LRN`, whose running sum in ONNX Runtime lets one large channel spoil all later ones."""
    if isinstance(x.shape[1], int):
        before, after = min(before, x.shape[1]), min(after, x.shape[1])
    size = before + 1 + after
    if size > _WIDEST_WINDOW:
        raise Unsupported(f"a window of more than {_WIDEST_WINDOW} channels")
    others = [0] * (x.rank - 2)
    runs = g.op("Pad", x, [0, before, *others, 0, after, *others])
    # `runs` holds the sums of 1, 2, 4... neighbours in turn, and the bits of `size` say which make a window.
    parts, covered = [], 0
    for width in (1 << bit for bit in range(size.bit_length())):
        if width > 1:
            runs = g.slice(runs, [1], 0, -width // 2) + g.slice(runs, [1], width // 2, END)
        if size & width:
            parts.append(g.slice(runs, [1], covered, covered + width - size or END))
            covered += width
    return g.op("Sum", *parts)


def _reach(op: Any) -> tuple[int, int]:
    before = (op.size - 1) // 2 if op.before is None else op.before
    return before, op.size - 1 - before


def _divisor(g: Builder, op: Any, x: Value) -> Value:
    return _window_sums(g, x * x, *_reach(op)) * op.alpha + op.k


@lowers(ops.CrossMapNorm)
def _cross_map_norm(g: Builder, op: ops.CrossMapNorm, x: Value) -> Outputs:
    """It lowers to a sum of shifted slices, unless its window spans more than 4096 channels."""
    return [x * _divisor(g, op, x) ** -op.beta]


@lowers(ops.CrossMapNormGrad)
def _cross_map_norm_grad(g: Builder, op: ops.CrossMapNormGrad, dy: Value, x: Value) -> Outputs:
    """It lowers to sums of shifted slices, unless its window spans more than 4096 channels."""
    before, after = _reach(op)
    divisor = _divisor(g, op, x)
    direct = dy * divisor**-op.beta
    return [direct - _window_sums(g, direct * x / divisor, after, before) * x * (2 * op.alpha * op.beta)]


def _axes(g: Builder, op: Any, x: Value) -> list[int]:
    return sorted(g.axes(x, op.axes or range(x.rank)))


def _count(g: Builder, x: Value, axes: list[int]) -> Value:
    return math.prod((g.size(x, axis) for axis in axes[1:]), start=g.size(x, axes[0]))


def _integer_sum(g: Builder, x: Value, axes: list[int], keepdims: bool) -> Value:
    """ONNX Runtime's `ReduceSum` rounds large integers, and stops at the type's limit."""
    for axis in reversed(axes):
        x = g.take(g.op("CumSum", extended(g, x, axis), axis), [-1] if keepdims else -1, axis)
    return x


def _reduced(g: Builder, reduction: str, x: Value, axes: list[int], keepdims: bool) -> Value:
    if reduction in ("max", "min"):
        extreme = g.op(f"Reduce{reduction.title()}", x, axes, keepdims=int(keepdims))
        if x.dtype.kind != "f":
            return extreme
        # Runtimes differ in what they make of a NaN. A sum of magnitudes is NaN just when there is one.
        return g.where(g.op("IsNaN", g.op("ReduceL1", x, axes, keepdims=int(keepdims))), np.nan, extreme)
    count = _count(g, x, axes)
    if x.dtype.kind != "f":
        if reduction == "sum":
            return _integer_sum(g, x, axes, keepdims)
        return g.cast(_integer_sum(g, g.cast(x, np.int64), axes, keepdims) / count, x.dtype)
    if reduction == "sum":
        return total(g, x, axes, keepdims)
    if count.constant:
        return g.op("ReduceMean", x, axes, keepdims=int(keepdims))
    return total(g, x, axes, keepdims) / g.cast(count, x.dtype)  # `ReduceMean` of nothing is 0, not NaN.


@lowers(ops.Reduce)
def _reduce(g: Builder, op: ops.Reduce, x: Value) -> Outputs:
    """It lowers to ONNX's reductions. A long float sum is then as accurate as the runtime makes it."""
    return [_reduced(g, op.reduction, x, _axes(g, op, x), op.keepdims) if x.rank else x]


@lowers(ops.ReduceGrad)
def _reduce_grad(g: Builder, op: ops.ReduceGrad, dy: Value, x: Value) -> Outputs:
    """It lowers to `Expand`, or for a maximum or minimum to a comparison with it."""
    if not x.rank:
        return [dy]
    axes = _axes(g, op, x)
    dy = dy if op.keepdims else g.unsqueeze(dy, axes)
    if op.reduction in ("sum", "mean"):
        share = dy / g.cast(_count(g, x, axes), dy.dtype) if op.reduction == "mean" else dy
        return [g.expand(share, g.shape(x))]
    wins = x.equals(_reduced(g, op.reduction, x, axes, keepdims=True))
    return [g.where(wins, dy / total(g, wins, axes, keepdims=True) if op.ties == "split" else dy, 0)]


def _offsets(g: Builder, op: Any, x: Value, offsets: Value | None) -> Value:
    return offsets or g.vector(op.offsets or [0] * x.rank)


@lowers(ops.CropTensor)
def _crop(g: Builder, op: ops.CropTensor, x: Value, shape: Value | None, offsets: Value | None) -> Outputs:
    """It lowers to `Slice`, which shortens a window that reaches outside in place of refusing it."""
    if not x.rank:
        return [x]
    lengths, starts = shape or g.vector(np.array(op.shape or [-1] * x.rank)), _offsets(g, op, x, offsets)
    return [g.slice(x, range(x.rank), starts, g.where(lengths < 0, END, starts + lengths))]


@lowers(ops.CropTensorGrad)
def _crop_grad(
    g: Builder, op: ops.CropTensorGrad, dy: Value, x: Value, _shape: Value | None, offsets: Value | None
) -> Outputs:
    """It lowers to a `Concat` with zeros along each axis."""
    starts = _offsets(g, op, x, offsets)
    for axis in range(x.rank):  # `Pad` lacks most element types.
        lengths, start = sizes(g, dy), g.take(starts, axis, 0)
        margins = start, g.size(x, axis) - start - lengths[axis]
        before, after = (
            g.full([*lengths[:axis], each, *lengths[axis + 1 :]], 0, x.dtype) for each in margins
        )
        dy = g.concat([before, dy, after], axis)
    return [dy]


@lowers(ops.GumbelSoftmax)
def _gumbel_softmax(g: Builder, op: ops.GumbelSoftmax, x: Value, uniform: Value | None) -> Outputs:
    """It lowers to `Softmax`. Without `uniform`, the noise comes from `RandomUniformLike`, which has the same
    distribution but other draws. So a node that has a `seed` and no `uniform` is refused.
    """
    if uniform is None and op.seed is not None:
        raise Unsupported("a seed, whose draws no standard operator repeats")
    uniform = g.clip(uniform or g.op("RandomUniformLike", x), 2.0**-126, 1 - 2.0**-24)
    noisy, axis = x - g.op("Log", -g.op("Log", uniform)), g.axis(x, op.axis)
    soft = g.op("Softmax", noisy / op.temperature, axis=axis)
    return [g.op("Hardmax", noisy, axis=axis) + soft * 0 if op.hard else soft, soft]  # 0 * NaN is NaN.


@lowers(ops.GumbelSoftmaxGrad)
def _gumbel_softmax_grad(g: Builder, op: ops.GumbelSoftmaxGrad, dy: Value, soft: Value) -> Outputs:
    """It lowers to the arithmetic above."""
    return [soft * (dy - total(g, dy * soft, [g.axis(soft, op.axis)], keepdims=True)) / op.temperature]

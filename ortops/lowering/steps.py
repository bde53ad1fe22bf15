"""Small steps that lowerings share, written so that they also work on tensors without elements."""

from collections.abc import Sequence

import numpy as np

from ortops.graph.builder import Builder
from ortops.graph.values import Operand, Value

LOWEST = float(np.finfo(np.float32).min)


def sizes(g: Builder, x: Value) -> list[Value]:
    """The length of each axis, as int64 scalars."""
    return [g.size(x, axis) for axis in range(x.rank)]


def reshaped(g: Builder, x: Value, *lengths: Value | int) -> Value:
    """Every length is meant as it is given, even one that turns out to be 0."""
    target = g.vector(lengths)
    may_be_empty = target.constant is None or not target.constant.all()
    return g.op("Reshape", x, target, shape=target.elements(), allowzero=int(may_be_empty) or None)


def flat(g: Builder, x: Value) -> Value:
    return x if x.rank == 1 else g.op("Reshape", x, [-1], shape=[x.count])


def extended(g: Builder, x: Value, axis: int, filling: float = 0) -> Value:
    """`x` with one more index at the end of an axis, which is something to point at even if it is empty."""
    shape = [1 if index == axis else size for index, size in enumerate(sizes(g, x))]
    return g.concat([x, g.full(shape, filling, x.dtype)], axis)


def largest(g: Builder, x: Value, at_least: float) -> Value:
    """The greatest element, as a scalar."""
    return g.op("ReduceMax", extended(g, flat(g, x), 0, at_least), keepdims=0)


def total(g: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """A sum. Booleans are counted, in float32."""
    numbers = g.cast(x, np.float32) if x.dtype == bool else x
    return g.op("ReduceSum", numbers, list(axes), keepdims=int(keepdims))


def running_totals(g: Builder, counts: Value) -> Value:
    """The int64 sums of counts along axis 0. TensorRT's `CumSum` takes no integers."""
    return g.cast(g.op("CumSum", g.cast(counts, np.float64), 0), np.int64)


def lesser(g: Builder, x: Value, other: Operand) -> Value:
    return g.op("Min", x, g.tensor(other, x.dtype))


def greater(g: Builder, x: Value, other: Operand) -> Value:
    return g.op("Max", x, g.tensor(other, x.dtype))


def columns(g: Builder, x: Value, count: int) -> list[Value]:
    """The slices along the last axis, without that axis."""
    return [g.take(x, index, x.rank - 1) for index in range(count)]


def true_at(g: Builder, mask: Value) -> Value:
    """The indices of the true elements, a row for each, in their order."""
    found = g.op("NonZero", g.cast(mask, np.float32), shape=[mask.rank, None])  # TensorRT takes only floats.
    return g.transpose(found, [1, 0])


def scattered(g: Builder, shape: Operand, indices: Value, values: Value | None = None) -> Value:
    """Zeros, with `values` (by default ones) at the rows of `indices`."""
    values = values or g.full(g.shape(indices, 0, 1), 1, np.float32)
    return g.op("ScatterND", g.full(shape, 0, values.dtype), indices, values)


def round_half_away(g: Builder, x: Value) -> Value:
    even = g.op("Round", x)
    return g.where(g.op("Abs", x - even).equals(0.5), x + g.op("Sign", x) * 0.5, even)

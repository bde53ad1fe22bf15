"""Operators that reshape, join, split or repeat tensors."""

from collections.abc import Callable
from functools import reduce
from typing import NoReturn

import numpy as np
import onnx_ir as ir

from ortops.exporters.paddle.graph import END, Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.values import Operand, Size, Value
from ortops.paddle_format.program import Unsupported


def _both_versions(spelling: str) -> tuple[str, str]:
    """The second versions, such as `reshape2`, differ only in a result for the gradient."""
    return spelling, spelling.replace("(", "2(")


class _VaryingRank(Value):
    """A tensor whose rank depends on its sizes at run time. Only a reshape can read it."""

    def __init__(self, tensor: Value) -> None:
        self.tensor = tensor
        self.ir_value = ir.Value(name=tensor.name)  # no node makes it

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(
            "it takes the result of a squeeze() without axes, whose rank changes where a dynamic size is 1. "
            "Name the axes in the model, or fix the sizes with --input-shape"
        )


@translates("shape64")
def shape64(g: Graph, x: Value) -> Value:
    return g.shape(x)


@translates("shape", "shape(Input)")
def shape(g: Graph, x: Value) -> Value:
    return g.cast(g.shape(x), np.int32)


@translates("numel", "size(Input)")
def numel(g: Graph, x: Value) -> Value:
    return g.scalar(_product(g, x, 0, x.rank))


def _product(g: Graph, x: Value, start: int, end: int) -> Value:
    sizes = g.shape(x, start, end)
    return sizes if end - start == 1 else g.op("ReduceProd", sizes)


@translates("reshape", *_both_versions("reshape(X, ShapeTensor*|Shape|shape)"))
def reshape(g: Graph, x: Value, shape: Operand) -> Value:
    if isinstance(x, _VaryingRank) and 0 not in (g.vector(shape).elements() or [0]):
        x = x.tensor
    return g.reshape(x, shape)


@translates("flatten", "flatten_contiguous_range(X)")
def flatten(g: Graph, x: Value, *, start_axis: int, stop_axis: int) -> Value:
    start, stop = g.axis(x, start_axis), g.axis(x, stop_axis) + 1
    if x.rank == 0:
        return g.unsqueeze(x, [0])
    if stop - start == 1:
        return x
    # -1 would fail on an empty batch, as of a detector that found nothing.
    others_may_be_empty = not all(isinstance(size, int) and size for size in x.shape[:start] + x.shape[stop:])
    merged = _product(g, x, start, stop) if others_may_be_empty else -1
    return g.reshape(x, [g.shape(x, 0, start), merged, g.shape(x, stop)])


@translates(*_both_versions("flatten(X)"))
def flatten_to_matrix(g: Graph, x: Value, *, axis: int) -> Value:
    return g.op("Flatten", x, axis=axis)


@translates("squeeze", *_both_versions("squeeze(X, axes)"))
def squeeze(g: Graph, x: Value, axes: Operand) -> Value:
    """Paddle passes over an axis whose size is not 1.

    A dynamic size that `axes` names is taken to be 1, as in the rank that Paddle declares; if it is not, the
    run fails. The declared rank also tells when sizes that we do not know are fixed at 1.
    """
    is_named = bool(g.numbers(axes, "axes"))
    chosen = sorted(set(g.axes(x, axes))) if is_named and x.rank else range(x.rank)
    ones = [axis for axis in chosen if x.shape[axis] == 1]
    unknown = [axis for axis in chosen if not isinstance(x.shape[axis], int)]
    if not unknown:
        return g.squeeze(x, ones)
    declared = g.declared[0].shape
    if len(declared) == x.rank - len(ones) and None not in declared and 1 not in declared:
        return g.squeeze(x, ones)
    if is_named or len(declared) == x.rank - len(ones) - len(unknown):
        return g.squeeze(x, sorted(ones + unknown))
    return _VaryingRank(x)


@translates("unsqueeze", *_both_versions("unsqueeze(X, AxesTensorList*|AxesTensor|axes)"))
def unsqueeze(g: Graph, x: Value, axes: Operand) -> Value:
    is_new = [False] * x.rank
    for axis in g.numbers(axes, "axes"):  # each counts in the result of those before it
        is_new.insert(g.axis(len(is_new) + 1, axis), True)
    return g.unsqueeze(x, [axis for axis, new in enumerate(is_new) if new])


@translates("transpose", *_both_versions("transpose(X, perm=axis)"))
def transpose(g: Graph, x: Value, *, perm: list[int], data_format: str = "") -> Value:
    """Paddle 3 saves a `perm` that is too short, as in PaddleX's RT-DETR. The last axes stay in place."""
    order = [*g.axes(x, perm), *range(len(perm), x.rank)]
    if sorted(order) != list(range(x.rank)):
        raise Unsupported(f"perm = {perm} for a tensor of rank {x.rank}")
    return g.transpose(x, order)


@translates("concat", "concat(X*, AxisTensor|axis)")
def concat(g: Graph, tensors: list[Value], axis: Operand) -> Value:
    return g.concat(tensors, g.axis(tensors[0], axis))


@translates("stack", "stack(X*) -> Y")
def stack(g: Graph, tensors: list[Value], *, axis: int) -> Value:
    return g.stack(tensors, g.axis(tensors[0].rank + 1, axis))


@translates("split", "split(X, SectionsTensorList*|sections, AxisTensor|axis) -> Out*")
def split(g: Graph, x: Value, sections: Operand, axis: Operand, *, num: int = 0) -> list[Value]:
    if num > 0:
        return split_with_num(g, x, axis, num=num)
    axis, sizes = g.axis(x, axis), g.vector(sections)
    if sizes.count is None:
        raise Unsupported("a number of sections computed at run time")
    if {-1, None} & set(sizes.elements() or [None]):
        sizes = g.where(sizes.equals(-1), g.size(x, axis) - g.op("ReduceSum", sizes) - 1, sizes)
    return g.ops("Split", x, sizes, results=sizes.count or 0, axis=axis, shape=_unknown_along(x, axis))


@translates("split_with_num")
def split_with_num(g: Graph, x: Value, axis: Operand, *, num: int) -> list[Value]:
    axis = g.axis(x, axis)
    return g.ops("Split", x, results=num, num_outputs=num, axis=axis, shape=_unknown_along(x, axis))


def _unknown_along(x: Value, axis: int) -> list[Size]:
    return [None if position == axis else size for position, size in enumerate(x.shape)]


@translates("unbind", "unstack", "unbind(X) -> Out*", "unstack(X) -> Y*")
def unbind(g: Graph, x: Value, *, axis: int, num: int = 0) -> list[Value]:
    return [g.take(x, index, g.axis(x, axis)) for index in range(len(g.declared))]


@translates("expand", "expand_v2(X, Shape|expand_shapes_tensor*|shape)")
def expand(g: Graph, x: Value, shape: Operand) -> Value:
    target = g.vector(shape)
    sizes = target.elements() or []
    if {-1, None} & set(sizes):  # -1 keeps a size, as 1 does in ONNX
        target = g.op("Abs", target)
        target.sizes = [1 if size == -1 else size for size in sizes]
    return g.expand(x, target)


@translates("expand_as", "expand_as_v2(X, Y)")
def expand_as(g: Graph, x: Value, y: Value | None, *, target_shape: list[int]) -> Value:
    return expand(g, x, g.shape(y) if y else target_shape)


@translates("broadcast_tensors", "broadcast_tensors(X*) -> Out*")
def broadcast_tensors(g: Graph, tensors: list[Value]) -> list[Value]:
    return [reduce(g.expand, map(g.shape, tensors), tensor) for tensor in tensors]


@translates("expand_as(X, target_tensor)")
def tile_as(g: Graph, x: Value, target: Value) -> Value:
    return tile(g, x, g.shape(target) / g.shape(x))


@translates(
    "tile",
    "tile(X, RepeatTimes|repeat_times_tensor*|repeat_times)",
    "expand(X, ExpandTimes|expand_times_tensor*|expand_times)",
)
def tile(g: Graph, x: Value, repeats: Operand) -> Value:
    counts = g.vector(repeats)
    if counts.count is None:
        raise Unsupported("a number of repeats whose length is computed at run time")
    x = g.unsqueeze(x, range(counts.count - x.rank))
    counts = g.vector([1] * (x.rank - counts.count) + [counts])
    pairs = zip(x.shape, counts.elements() or (), strict=True)
    return g.op("Tile", x, counts, shape=[a if b == 1 else b if a == 1 else None for a, b in pairs])


@translates("repeat_interleave", "repeat_interleave(X, repeats=Repeats, axis=dim)")
def repeat_interleave(g: Graph, x: Value, *, repeats: int, axis: int, output_size: int = -1) -> Value:
    axis = g.axis(x, axis)
    return g.take(x, g.arange(g.size(x, axis) * repeats) / repeats, axis)


@translates("flip", "flip(X)", "reverse(X)")
def flip(g: Graph, x: Value, *, axis: list[int]) -> Value:
    axes = g.axes(x, axis)
    return g.slice(x, axes, *([bound] * len(axes) for bound in (-1, -END, -1)))


@translates("roll", "roll(X, ShiftsTensor|shifts)")
def roll(g: Graph, x: Value, shifts: Operand, *, axis: list[int]) -> Value:
    if not axis:
        return g.reshape(roll(g, g.reshape(x, [-1]), shifts, axis=[0]), g.shape(x))
    for position, each in enumerate(g.axes(x, axis)):
        cut = g.op("Mod", -g.take(g.vector(shifts), position, 0), g.size(x, each))
        parts = g.slice(x, [each], cut, END), g.slice(x, [each], 0, cut)
        x = g.op("Concat", *parts, axis=each, shape=x.shape)
    return x


@translates("tril")
def tril(g: Graph, x: Value, *, diagonal: int) -> Value:
    return triangle(g, x, diagonal=diagonal, lower=True)


@translates("triu", "tril_triu(X)")
def triangle(g: Graph, x: Value, *, diagonal: int, lower: bool = False) -> Value:
    rows, columns = g.unsqueeze(g.arange(g.size(x, -2)), [1]), g.arange(g.size(x, -1))
    return g.where(rows + diagonal >= columns if lower else columns >= rows + diagonal, x, 0)


def channels_first(g: Graph, x: Value, data_format: str, compute: Callable[[Value], Value]) -> Value:
    """Applies `compute`, which wants the channels on axis 1, to a tensor of either layout."""
    if data_format in ("NCHW", "NCDHW", "NCL", "NCW", "NC", "AnyLayout"):
        return compute(x)
    if data_format not in ("NHWC", "NDHWC", "NLC", "NWC"):
        raise Unsupported(f"data_format = {data_format!r}")
    y = compute(g.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)]))
    return g.transpose(y, [0, *range(2, y.rank), 1])

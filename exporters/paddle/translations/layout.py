"""Operators that reshape, join, split or repeat tensors."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ortops.exporters.paddle.graph import END, Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.values import Operand, Size, Value
from ortops.paddle_format.program import Unsupported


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


@translates("reshape", "reshape2(X, ShapeTensor*|Shape|shape)")
def reshape(g: Graph, x: Value, shape: Operand) -> Value:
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


@translates("flatten2(X)")
def flatten_to_matrix(g: Graph, x: Value, *, axis: int) -> Value:
    return g.op("Flatten", x, axis=axis)


@translates("squeeze", "squeeze2(X, axes)")
def squeeze(g: Graph, x: Value, axes: Operand) -> Value:
    """Paddle passes over an axis whose size is not 1. If that is unknown, the declared rank tells."""
    chosen = sorted(set(g.axes(x, axes))) if g.numbers(axes, "axes") and x.rank else range(x.rank)
    ones = [axis for axis in chosen if x.shape[axis] == 1]
    unknown = [axis for axis in chosen if not isinstance(x.shape[axis], int)]
    if unknown and (g.numbers(axes, "axes") or len(g.declared[0].shape) == x.rank - len(ones) - len(unknown)):
        return g.squeeze(x, sorted(ones + unknown))
    return g.squeeze(x, ones)


@translates("unsqueeze", "unsqueeze2(X, AxesTensorList*|AxesTensor|axes)")
def unsqueeze(g: Graph, x: Value, axes: Operand) -> Value:
    is_new = [False] * x.rank
    for axis in g.numbers(axes, "axes"):  # each counts in the result of those before it
        is_new.insert(g.axis(len(is_new) + 1, axis), True)
    return g.unsqueeze(x, [axis for axis, new in enumerate(is_new) if new])


@translates("transpose", "transpose2(X, perm=axis)")
def transpose(g: Graph, x: Value, *, perm: list[int], data_format: str = "") -> Value:
    if sorted(order := g.axes(x, perm)) != list(range(x.rank)):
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


@translates("tile", "tile(X, RepeatTimes|repeat_times_tensor*|repeat_times)")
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


@translates("pixel_shuffle", "pixel_shuffle(X)")
def pixel_shuffle(g: Graph, x: Value, *, upscale_factor: int, data_format: str = "NCHW") -> Value:
    return channels_first(
        g, x, data_format, partial(g.op, "DepthToSpace", blocksize=upscale_factor, mode="CRD")
    )


@translates("channel_shuffle", "channel_shuffle(X)", "shuffle_channel(X, groups=group)")
def channel_shuffle(g: Graph, x: Value, *, groups: int, data_format: str = "NCHW") -> Value:
    def shuffle(x: Value) -> Value:
        by_group = g.reshape(g.arange(g.size(x, 1)), [groups, -1])
        return g.take(x, g.reshape(g.transpose(by_group, [1, 0]), [-1]), 1)

    return channels_first(g, x, data_format, shuffle)


@translates("pad", "pad(X, pad_value)")
def pad(g: Graph, x: Value, pad_value: Operand, *, paddings: list[int]) -> Value:
    return g.op("Pad", x, paddings[::2] + paddings[1::2], g.scalar(pad_value, x.dtype))


@translates("pad3d", "pad3d(X, Paddings|paddings, pad_value=value)")
def pad3d(g: Graph, x: Value, paddings: Operand, *, mode: str, pad_value: float, data_format: str) -> Value:
    """`paddings` runs from the last spatial axis to the first."""
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    axes = {"NCDHW": [4, 3, 2], "NDHWC": [3, 2, 1]}[data_format]
    pads = g.take(g.vector(paddings), [0, 2, 4, 1, 3, 5], 0)
    shape = [None if axis in axes else size for axis, size in enumerate(x.shape)]
    return g.op("Pad", x, pads, g.scalar(pad_value, x.dtype), axes, mode=modes[mode], shape=shape)

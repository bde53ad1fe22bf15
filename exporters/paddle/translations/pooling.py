"""Pooling over windows."""

from collections.abc import Sequence

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.convolution import padding
from ortops.exporters.paddle.translations.layout import channels_first, flatten
from ortops.exporters.paddle.values import Operand, Size, Value
from ortops.paddle_format.program import Unsupported

_OPERATORS = {"max": "MaxPool", "avg": "AveragePool"}


@translates("pool2d", "pool3d", "pool2d(X, ksize)", "pool3d(X, ksize)")
def pool(
    g: Graph,
    x: Value,
    kernel_size: Operand,
    *,
    pooling_type: str,
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    if pooling_type not in _OPERATORS:
        raise Unsupported(f"pooling_type = {pooling_type!r}")
    op_type, kernel = _OPERATORS[pooling_type], g.numbers(kernel_size, "a kernel size")
    axes = x.rank - 2

    def slide(x: Value) -> Value:
        if global_pooling or (adaptive and set(kernel) == {1}):
            return g.op(f"Global{op_type}", x)
        if adaptive:
            return _adaptive(g, x, op_type, kernel)
        attributes = padding(x, kernel, strides, paddings, padding_algorithm)
        pads = attributes.get("pads")
        if op_type == "AveragePool" and not exclusive and (pads is None or any(pads) or ceil_mode):
            if ceil_mode or pads is None or pads[:axes] != pads[axes:]:
                raise Unsupported("exclusive = False with ceil_mode or uneven padding")
            attributes["count_include_pad"] = 1
        if pads is not None and ceil_mode:
            attributes["ceil_mode"] = int(_needs_ceil(x.shape[2:], kernel, strides, pads))
        return g.op(op_type, x, kernel_shape=kernel, strides=strides, **attributes)

    return channels_first(g, x, data_format, slide)


def _needs_ceil(sizes: Sequence[Size], kernel: list[int], strides: list[int], pads: list[int]) -> bool:
    """Refuses a last window that could lie wholly in the padding: Paddle keeps it, and ONNX drops it."""
    needed, axes = False, len(sizes)
    for size, width, step, before, after in zip(
        sizes, kernel, strides, pads[:axes], pads[axes:], strict=True
    ):
        overhang = (width - size - before - after) % step if isinstance(size, int) else step - 1
        if overhang + after >= width:
            raise Unsupported("ceil_mode = True with a last window that can miss the input")
        needed |= overhang > 0
    return needed


def _adaptive(g: Graph, x: Value, op_type: str, bins: list[int]) -> Value:
    pairs = list(zip(x.shape[2:], bins, strict=True))
    kernel = [size // count for size, count in pairs if isinstance(size, int) and size % count == 0]
    if len(kernel) == len(bins):
        return g.op(op_type, x, kernel_shape=kernel, strides=kernel)
    for axis, count in enumerate(bins, start=2):
        x = _pool_uneven_bins(g, x, op_type, axis, count)
    return x


def _pool_uneven_bins(g: Graph, x: Value, op_type: str, axis: int, count: int) -> Value:
    """Gathers each bin's cells, repeating its last one up to the length of the longest bin."""
    size, index = g.size(x, axis), g.unsqueeze(g.arange(count), [1])
    start, end = index * size / count, ((index + 1) * size + (count - 1)) / count
    cells = start + g.arange(size / count + 2)
    gathered = g.take(x, g.op("Min", cells, end - 1), axis)
    if op_type == "MaxPool":
        return g.op("ReduceMax", gathered, [axis + 1], keepdims=0)
    trailing = range(2, x.rank + 1 - axis)
    inside = g.where(g.unsqueeze(cells < end, trailing), gathered, 0)
    total = g.op("ReduceSum", inside, [axis + 1], keepdims=0)
    return total / g.cast(g.reshape(end - start, [count] + [1] * len(trailing)), x.dtype)


@translates(
    *(f"max_pool{axes}d_with_index" for axes in (2, 3)),
    *(f"max_pool{axes}d_with_index(X, kernel_size=ksize) -> Out Mask" for axes in (2, 3)),
)
def max_pool_with_index(
    g: Graph,
    x: Value,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    global_pooling: bool,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Value, ...]:
    """Paddle saves adaptive max pooling as this too. The indices of adaptive bins have no translation."""
    y = pool(
        g, x, kernel_size, pooling_type="max", strides=strides, paddings=paddings,
        ceil_mode=ceil_mode, global_pooling=global_pooling, adaptive=adaptive,
    )  # fmt: skip
    if adaptive or global_pooling:
        return (y,)
    window = {"kernel_shape": kernel_size, "strides": strides, "pads": paddings * 2}
    _, places = g.ops("MaxPool", x, results=2, ceil_mode=int(ceil_mode), **window)
    # ONNX counts through the whole tensor, and Paddle within a channel.
    return y, g.cast(g.op("Mod", places, g.op("ReduceProd", g.shape(x, 2))), np.int32)


@translates("unpool", "unpool(X, Indices, output_size, padding=paddings)")
def unpool(
    g: Graph,
    x: Value,
    places: Value,
    output_size: Operand,
    *,
    ksize: list[int],
    strides: list[int],
    padding: list[int],
    data_format: str = "NCHW",
    unpooling_type: str = "max",
) -> Value:
    if data_format != "NCHW" or g.vector(output_size or []).count != 2:
        raise Unsupported(f"data_format = {data_format!r}, or no output_size")
    size = g.vector(output_size)
    size = g.where(size > 0, size, (g.shape(x, 2) - 1) * strides - np.multiply(padding, 2) + ksize)
    empty = g.full([g.shape(x, 0, 2), g.op("ReduceProd", size)], 0, x.dtype)
    indices, values = (flatten(g, each, start_axis=2, stop_axis=3) for each in (places, x))
    return g.reshape(g.op("ScatterElements", empty, indices, values, axis=2), [g.shape(x, 0, 2), size])

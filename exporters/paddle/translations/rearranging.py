"""Operators that move the cells of a feature map: between channels, into patches, or into a border."""

from functools import partial

import numpy as np

from ortops.exporters.paddle.graph import END, Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.layout import channels_first, flatten
from ortops.exporters.paddle.values import Operand, Value
from ortops.paddle_format.program import Unsupported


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
    axes = {"NCDHW": [4, 3, 2], "NDHWC": [3, 2, 1]}[data_format]
    return _padded(g, x, axes, paddings, {"replicate": "edge"}.get(mode, mode), pad_value)


@translates("pad2d(X, Paddings|paddings)")
def pad2d(g: Graph, x: Value, paddings: Operand, *, mode: str, pad_value: float, data_format: str) -> Value:
    return _padded(g, x, {"NCHW": [2, 3], "NHWC": [1, 2]}[data_format], paddings, mode, pad_value)


def _padded(g: Graph, x: Value, axes: list[int], paddings: Operand, mode: str, value: float) -> Value:
    """`paddings` holds a pair for each axis. A negative number crops, after the border has been filled."""
    if mode not in ("constant", "reflect", "edge", "circular"):
        raise Unsupported(f"mode = {mode!r}")
    pairs = g.vector(paddings)
    is_plain = pairs.constant is not None and (pairs.constant >= 0).all()
    if mode == "constant" or (is_plain and mode != "circular"):
        pads = g.take(pairs, [*range(0, 2 * len(axes), 2), *range(1, 2 * len(axes), 2)], 0)
        shape = [None if axis in axes else size for axis, size in enumerate(x.shape)]
        return g.op("Pad", x, pads, g.scalar(value, x.dtype), axes, mode=mode, shape=shape)
    for position, axis in enumerate(axes):
        before, after = (g.take(pairs, 2 * position + side, 0) for side in (0, 1))
        if before.constant == 0 and after.constant == 0:
            continue
        size = g.size(x, axis)
        cells = g.arange(before + size + after) - before
        if mode == "reflect":
            cells = size - 1 - g.op("Abs", size - 1 - g.op("Abs", cells))
        x = g.take(x, g.op("Mod", cells, size) if mode == "circular" else g.clip(cells, 0, size - 1), axis)
    return x


@translates("pixel_unshuffle", "pixel_unshuffle(X)")
def pixel_unshuffle(g: Graph, x: Value, *, downscale_factor: int, data_format: str = "NCHW") -> Value:
    def unshuffle(x: Value) -> Value:
        """SpaceToDepth orders the channels by place first, and Paddle by the input's channel."""
        y = g.op("SpaceToDepth", x, blocksize=downscale_factor)
        return channel_shuffle(g, y, groups=downscale_factor**2)

    return channels_first(g, x, data_format, unshuffle)


@translates("temporal_shift", "temporal_shift(X)")
def temporal_shift(
    g: Graph, x: Value, *, seg_num: int, shift_ratio: float, data_format: str = "NCHW"
) -> Value:
    """The first channels come from the frame before, the next from the frame after, and the rest stay."""

    def shift(x: Value) -> Value:
        channels = g.cast(g.size(x, 1), np.float32)
        first, second = (g.cast(channels * times * shift_ratio, np.int64) for times in (1, 2))
        clips = g.reshape(x, [g.size(x, 0) / seg_num, seg_num, g.shape(x, 1)])
        padded = g.op("Pad", clips, [1, 1], None, [1])
        parts = [
            g.slice(padded, [1, 2], [start, low], [start + seg_num, high])
            for start, low, high in [(0, g.scalar(0), first), (2, first, second), (1, second, g.scalar(END))]
        ]
        return g.reshape(g.concat(parts, 2), g.shape(x))

    return channels_first(g, x, data_format, shift)


def _patches(
    g: Graph, x: Value, kernel: list[int], strides: list[int], pads: list[int], dilations: list[int]
) -> Value:
    """[N, C, kernel row, row, kernel column, column]. `pads` is top, left, bottom, right."""
    x = g.op("Pad", x, pads, None, [2, 3]) if any(pads) else x
    for axis in (1, 0):
        reach = dilations[axis] * (kernel[axis] - 1)
        starts = g.arange((g.size(x, 2 + axis) - reach - 1) / strides[axis] + 1) * strides[axis]
        x = g.take(x, g.unsqueeze(g.arange(kernel[axis]) * dilations[axis], [1]) + starts, 2 + axis)
    return x


@translates("unfold", "unfold(X) -> Y")
def unfold(
    g: Graph,
    x: Value,
    *,
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Value:
    patches = g.transpose(_patches(g, x, kernel_sizes, strides, paddings, dilations), [0, 1, 2, 4, 3, 5])
    return flatten(g, flatten(g, patches, start_axis=4, stop_axis=5), start_axis=1, stop_axis=3)


@translates("im2sequence(X)")
def im2sequence(
    g: Graph,
    x: Value,
    *,
    kernels: list[int],
    strides: list[int],
    paddings: list[int],
    out_stride: Operand = (),
) -> Value:
    """`out_stride` concerns a second input, which is refused."""
    patches = g.transpose(_patches(g, x, kernels, strides, paddings, [1, 1]), [0, 3, 5, 1, 2, 4])
    return g.op("Flatten", patches, axis=3)


@translates("fold", "fold(X) -> Y")
def fold(
    g: Graph,
    x: Value,
    *,
    output_sizes: list[int],
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Value:
    return g.op("Col2Im", x, output_sizes, kernel_sizes, strides=strides, pads=paddings, dilations=dilations)

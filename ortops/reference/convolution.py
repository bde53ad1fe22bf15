"""The convolutions, a tap at a time and in float64."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ortops import ops
from ortops.reference.base import Array, compute


def activate(op: Any, v: Array) -> Array:
    """The activation of a fused operator, with its scale and shift."""

    def sigmoid(t: Array) -> Array:
        return 1 / (1 + np.exp(-t))

    functions = {
        "none": lambda: v,
        "relu": lambda: np.maximum(v, 0),
        "leaky_relu": lambda: np.where(v < 0, op.alpha * v, v),
        "clip": lambda: np.minimum(np.maximum(v, op.alpha), op.beta),
        "sigmoid": lambda: sigmoid(v),
        "hard_sigmoid": lambda: np.clip(op.alpha * v + op.beta, 0, 1),
        "silu": lambda: v * sigmoid(v),
        "hard_swish": lambda: v * np.clip(op.alpha * v + op.beta, 0, 1),
        "gelu": lambda: v * np.vectorize(math.erfc, otypes=[float])(-v / math.sqrt(2)) / 2,
        "gelu_tanh": lambda: v * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))) / 2,
        "mish": lambda: v * np.tanh(np.logaddexp(0, v)),
    }
    return op.y_scale * functions[op.activation]() + op.y_shift


def fused(op: Any, sums: Array, bias: Array | None, residual: Array | None) -> Array:
    sums = sums + (0 if bias is None else bias)
    if residual is None:
        return activate(op, sums)
    return activate(op, sums) + residual if op.residual_last else activate(op, sums + residual)


def _finished(op: Any, sums: Array, bias: Array | None, residual: Array | None) -> tuple[Array, ...]:
    if residual is not None:
        residual = residual[..., op.residual_offset :][..., : sums.shape[3]]
        for axis in (1, 2) if op.resize_residual else ():
            size, given = sums.shape[axis], residual.shape[axis]
            nearest = np.arange(size, dtype=np.float32) / (np.float32(size) / np.float32(given))
            residual = residual.take(np.minimum(nearest.astype(int), given - 1), axis)
    y = fused(op, sums, bias, residual)
    return (y.transpose(0, 3, 1, 2) if op.y_layout == "nchw" else y,)


def _channels_last(op: Any, x: Array) -> Array:
    return (x.transpose(0, 2, 3, 1) if getattr(op, "x_layout", "nhwc") == "nchw" else x).astype(np.float64)


def _scaled(w: Array, w_scale: Array | None) -> Array:
    """`w` has the output channels first."""
    return w.astype(np.float64) * (1 if w_scale is None else w_scale[:, None, None, None])


def _mixed(pixels: Array, tap: Array, groups: int) -> Array:
    """Pixels [N, H, W, groups * C] through the weights [groups * M, C] of one tap."""
    pairs = zip(np.split(pixels, groups, axis=3), np.split(tap, groups), strict=True)
    return np.concatenate([part @ matrix.T for part, matrix in pairs], axis=3)


def _taps(op: Any, w: Array, size: Sequence[int]) -> Iterator[tuple[Array, tuple[slice, ...]]]:
    """Each tap's weights, and where it meets the padded maps over `size` positions of the window."""
    for tap in itertools.product(*map(range, w.shape[2:])):
        axes = zip(tap, op.dilations, op.strides, size, strict=True)
        met = (
            slice(at * dilation, at * dilation + count * stride, stride)
            for at, dilation, stride, count in axes
        )
        yield w[:, :, tap[0], tap[1]], (slice(None), *met)


def _extents(op: Any, w: Array) -> Array:
    return (np.array(w.shape[2:]) - 1) * op.dilations + 1


def joined(op: Any, xs: Sequence[Array]) -> Array:
    parts = []
    for index, x in enumerate(xs):
        part = _channels_last(op, x)[..., op.x_offsets[index] if op.x_offsets else 0 :]
        part = part[..., : op.x_channels[index] if op.x_channels else None]
        factor = op.x_upsampling[index] if op.x_upsampling else 1
        parts.append(part.repeat(factor, 1).repeat(factor, 2))
    return np.concatenate(parts, axis=3)


@compute.register
def _(
    op: ops.NhwcConv2d,
    w: Array,
    w_scale: Array | None,
    bias: Array | None,
    residual: Array | None,
    scale: Array | None,
    xs: list[Array],
) -> tuple[Array, ...]:
    x = joined(op, xs) * (1 if scale is None else scale)
    sides, before, after = np.array(x.shape[1:3]), np.array(op.pads[:2]), np.array(op.pads[2:])
    size = (sides + before + after - _extents(op, w)) // op.strides + 1
    if op.auto_pad != "notset":
        size = -(-sides // op.strides)
        padding = np.maximum((size - 1) * op.strides + _extents(op, w) - sides, 0)
        before = (padding + (op.auto_pad == "same_lower")) // 2
        after = padding - before
    padded = np.pad(x, [(0, 0), *zip(before, after, strict=True), (0, 0)])
    sums = sum(_mixed(padded[met], tap, op.group) for tap, met in _taps(op, _scaled(w, w_scale), size))
    return _finished(op, np.asarray(sums), bias, residual)


@compute.register
def _(
    op: ops.NhwcConvTranspose,
    w: Array,
    w_scale: Array | None,
    bias: Array | None,
    residual: Array | None,
    x: Array,
) -> tuple[Array, ...]:
    x = _channels_last(op, x)
    w = _scaled(np.concatenate([part.swapaxes(0, 1) for part in np.split(w, op.group)]), w_scale)
    height, width = (np.array(x.shape[1:3]) - 1) * op.strides + _extents(op, w) + op.output_padding
    sums = np.zeros((len(x), height, width, len(w)))
    for tap, met in _taps(op, w, x.shape[1:3]):
        sums[met] += _mixed(x, tap, op.group)
    top, left, bottom, right = op.pads
    return _finished(op, sums[:, top : height - bottom, left : width - right], bias, residual)


def _sampled(maps: Array, y: Array, x: Array) -> Array:
    """Bilinear samples of `maps` [N, H, W, C], which have zeros around them, at points [N, rows, columns]."""
    height, width = maps.shape[1:3]
    padded = np.pad(maps, [(0, 0), (1, 1), (1, 1), (0, 0)])
    images = np.arange(len(maps))[:, None, None]
    inside = (y > -1) & (y < height) & (x > -1) & (x < width)
    top, left = (np.where(inside, np.floor(each), -1).astype(int) + 1 for each in (y, x))
    down, right = (each - np.floor(each) for each in (y, x))
    total = np.zeros((*y.shape, maps.shape[3]))
    for row, column in itertools.product((0, 1), repeat=2):
        weight = (down if row else 1 - down) * (right if column else 1 - right)
        total += weight[..., None] * np.where(inside[..., None], padded[images, top + row, left + column], 0)
    return total


@compute.register
def _(
    op: ops.NhwcDeformConv,
    w: Array,
    w_scale: Array | None,
    bias: Array | None,
    residual: Array | None,
    x: Array,
    offset: Array,
    mask: Array | None,
) -> tuple[Array, ...]:
    taps, size = math.prod(w.shape[2:]), offset.shape[2:]
    sums = np.zeros((len(x), *size, len(w)))
    for index, (tap, (_, rows, columns)) in enumerate(_taps(op, _scaled(w, w_scale), size)):
        top = (np.r_[rows] - op.pads[0]).astype(np.float32)[:, None]
        left = (np.r_[columns] - op.pads[1]).astype(np.float32)
        samples = []
        for group, maps in enumerate(np.split(_channels_last(op, x), op.offset_group, axis=3)):
            at = group * taps + index
            sample = _sampled(maps, top + offset[:, 2 * at], left + offset[:, 2 * at + 1])
            samples.append(sample if mask is None else sample * mask[:, at, :, :, None])
        sums += _mixed(np.concatenate(samples, axis=3), tap, op.group)
    return _finished(op, sums, bias, residual)


@compute.register
def _(
    op: ops.FusedLinear, w: Array, w_scale: Array | None, bias: Array | None, residual: Array | None, x: Array
) -> tuple[Array, ...]:
    matrix = (w.T if op.transposed else w).astype(np.float64) * (1 if w_scale is None else w_scale)
    return (fused(op, x @ matrix, bias, residual),)

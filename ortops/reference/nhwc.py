"""Pooling, resizing and elementwise steps on channels-last maps."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ortops import ops
from ortops.reference.base import Array, compute
from ortops.reference.convolution import fused, joined


@compute.register
def _(
    op: ops.NhwcElementwise,
    factors: Array | None,
    bias: Array | None,
    residual: Array | None,
    scale: Array | None,
    xs: list[Array],
) -> tuple[Array, ...]:
    x = joined(op, xs)
    x = x[..., np.arange(x.shape[3]).reshape(op.shuffle_groups, x.shape[3] // op.shuffle_groups).T.ravel()]
    x = x * (1 if scale is None else scale) * (1 if factors is None else factors)
    return (
        fused(
            op, x, bias, None if residual is None else residual[..., op.residual_offset :][..., : x.shape[3]]
        ),
    )


@compute.register
def _(op: ops.NhwcPool, x: Array) -> tuple[Array, ...]:
    def windows(maps: Array, padding: float) -> Array:
        padded = np.pad(maps, [(0, 0), op.pads[::2], op.pads[1::2], (0, 0)], constant_values=padding)
        return sliding_window_view(padded, tuple(op.kernel_shape), (1, 2))[
            :, :: op.strides[0], :: op.strides[1]
        ]

    if op.mode == "max":
        return (windows(x, -np.inf).max((4, 5)),)
    counts = windows(np.ones_like(x), op.count_include_pad).sum((4, 5))
    return (windows(x.astype(np.float64), 0).sum((4, 5)) / counts,)


def _positions(mapping: str, old: int, new: int) -> Array:
    indices, scale = np.arange(new, dtype=np.float32), np.float32(new) / np.float32(old)
    if mapping == "asymmetric":
        return indices / scale
    if new == 1 and mapping != "half_pixel":
        return indices
    return indices * (old - 1) / (new - 1) if mapping == "align_corners" else (indices + 0.5) / scale - 0.5


@compute.register
def _(op: ops.NhwcResize, x: Array, size: Array) -> tuple[Array, ...]:
    for axis, new in enumerate(size.tolist(), 1):
        last = x.shape[axis] - 1
        at = np.clip(_positions(op.mapping, last + 1, new), 0, last).astype(np.float64)
        if op.mode == "nearest":
            rounded = {
                "round_prefer_floor": np.ceil(at - 0.5),
                "round_prefer_ceil": np.floor(at + 0.5),
                "floor": np.floor(at),
                "ceil": np.ceil(at),
            }
            x = x.take(rounded[op.rounding].astype(int), axis)
            continue
        low = at.astype(int)
        weight = (at - low).reshape(-1, *[1] * (3 - axis))
        x = x.take(low, axis) * (1 - weight) + x.take(np.minimum(low + 1, last), axis) * weight
    return (x,)

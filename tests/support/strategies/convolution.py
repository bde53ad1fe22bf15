"""Valid calls of the convolutions and of FusedLinear."""

import typing

import numpy as np

from ortops.ops.convolution import Activation
from support.calls import call
from support.strategies import generators, normal

ACTIVATIONS = typing.get_args(Activation)
_CHANNELS = [1, 2, 3, 5, 8, 16, 17, 24, 35, 70]


def _one_of(rng, *options):
    return options[rng.integers(len(options))]


def _sometimes(rng, value, chance=0.4):
    return value if rng.random() < chance else None


def filters(rng, *shape):
    """Weights that give results of about the inputs' size."""
    return normal(rng, *shape) / np.float32(np.sqrt(max(np.prod(shape[1:]), 1)))


def activation(rng):
    kind = _one_of(rng, *ACTIVATIONS)
    alpha, beta = (-0.5, 1.5) if kind == "clip" else (0.2, 0.5)
    affine = _sometimes(rng, {"y_scale": -1.5, "y_shift": 0.25}) or {}
    return {"activation": kind, "alpha": alpha, "beta": beta, **affine}


def _fused(rng, outputs):
    return activation(rng) | {
        "w_scale": _sometimes(rng, normal(rng, outputs)),
        "bias": _sometimes(rng, normal(rng, outputs), 0.7),
        "residual_last": int(rng.integers(2)),
    }


def _window(rng):
    if rng.random() < 0.5:
        side = _one_of(rng, 1, 3, 3, 3, 5, 7)
        return [side] * 2, {
            "strides": [_one_of(rng, 1, 1, 2)] * 2,
            "dilations": [1, 1],
            "pads": [side // 2] * 4,
        }
    kernel, strides, dilations = rng.integers(1, [[5], [4], [3]], (3, 2)).tolist()
    return kernel, {"strides": strides, "dilations": dilations, "pads": rng.integers(0, 4, 4).tolist()}


def _extents(kernel, window):
    return (np.array(kernel) - 1) * window["dilations"] + 1


def _sides(rng, kernel, window):
    """An input's height and width, and the output's."""
    padding = np.add(window["pads"][:2], window["pads"][2:])
    sides = np.maximum(rng.integers(1, _one_of(rng, 5, 14), 2), _extents(kernel, window) - padding)
    return sides, (sides + padding - _extents(kernel, window)) // window["strides"] + 1


def _groups(rng):
    """The number of groups, and the input and output channels of each."""
    kind = _one_of(rng, "dense", "dense", "grouped", "depthwise")
    if kind == "depthwise":
        return _one_of(rng, *_CHANNELS), 1, 1
    return (1 if kind == "dense" else _one_of(rng, 2, 3)), _one_of(rng, *_CHANNELS), _one_of(rng, *_CHANNELS)


def _maps(rng, layout, images, sides, channels):
    return normal(rng, *((images, channels, *sides) if layout == "nchw" else (images, *sides, channels)))


def _ending(rng, images, size, outputs):
    settings = _fused(rng, outputs) | {"y_layout": _one_of(rng, "nhwc", "nhwc", "nchw")}
    if rng.random() < 0.5:
        resized, offset = rng.random() < 0.4, _one_of(rng, 0, 0, 3)
        sides = rng.integers(1, 8, 2) if resized else size
        residual = _maps(rng, "nhwc", images, sides, offset + outputs + _one_of(rng, 0, 2))
        settings |= {"residual": residual, "residual_offset": offset, "resize_residual": int(resized)}
    return settings


def _sources(rng, layout, images, sides, channels, step=1):
    if rng.random() < 0.5:
        return {"x": [_maps(rng, layout, images, sides, channels)]}
    cuts = np.unique([0, channels, *rng.integers(0, channels, rng.integers(3)) // step * step])
    counts = np.diff(cuts).tolist()
    offsets = [_one_of(rng, 0, 1, 8) for _ in counts]
    factors = [_one_of(rng, *(f for f in (1, 2, 3) if not (sides % f).any())) for _ in counts]
    spare = _one_of(rng, 0, 3)
    x = [
        _maps(rng, layout, images, sides // factor, offset + count + spare)
        for count, offset, factor in zip(counts, offsets, factors, strict=True)
    ]
    return {"x": x, "x_offsets": offsets, "x_channels": counts if spare else None, "x_upsampling": factors}


def _batch(rng):
    return _one_of(rng, 1, 1, 1, 2, 3), _one_of(rng, "nhwc", "nhwc", "nchw")


def convolution(rng):
    (kernel, window), (group, channels, outputs), (images, layout) = _window(rng), _groups(rng), _batch(rng)
    sides, size = _sides(rng, kernel, window)
    if auto_pad := _sometimes(rng, _one_of(rng, "same_upper", "same_lower"), 0.2):
        size = -(-sides // window["strides"])
    return call(
        "NhwcConv2d",
        w=filters(rng, group * outputs, channels, *kernel),
        scale=_sometimes(rng, normal(rng, images, 1, 1, group * channels), 0.2),
        group=group,
        x_layout=layout,
        auto_pad=auto_pad,
        **window,
        **_sources(rng, layout, images, sides, group * channels),
        **_ending(rng, images, size, group * outputs),
    )


def large_convolution(rng):
    """A 3×3 layer that is large enough for Winograd's algorithm and for several tasks."""
    channels, outputs, stride = *rng.integers(8, 150, 2).tolist(), _one_of(rng, 1, 1, 2)
    (images, layout), pads = _batch(rng), rng.integers(0, 3, 4)
    dilations = np.array(_one_of(rng, [1, 1], [1, 1], [2, 2], [1, 3]))
    sides = rng.integers(4, 16, 2) * _one_of(rng, 2, 3)
    size = (sides + pads[:2] + pads[2:] - 2 * dilations - 1) // stride + 1
    return call(
        "NhwcConv2d",
        w=filters(rng, outputs, channels, 3, 3),
        scale=_sometimes(rng, normal(rng, images, 1, 1, channels), 0.1),
        x_layout=layout,
        strides=[stride] * 2,
        dilations=dilations.tolist(),
        pads=pads.tolist(),
        **_sources(rng, layout, images, sides, channels, step=_one_of(rng, 1, 16)),
        **_ending(rng, images, size, outputs),
    )


def _transposed(rng):
    (kernel, window), (group, channels, outputs), (images, layout) = _window(rng), _groups(rng), _batch(rng)
    padding, extra = np.add(window["pads"][:2], window["pads"][2:]), rng.integers(window["strides"])
    sides = np.maximum(rng.integers(1, 8, 2), (padding - _extents(kernel, window)) // window["strides"] + 2)
    size = (sides - 1) * window["strides"] + _extents(kernel, window) + extra - padding
    return call(
        "NhwcConvTranspose",
        w=filters(rng, group * channels, outputs, *kernel),
        x=_maps(rng, layout, images, sides, group * channels),
        group=group,
        x_layout=layout,
        output_padding=extra.tolist(),
        **window,
        **_ending(rng, images, size, group * outputs),
    )


def _deformable(rng):
    (kernel, window), (group, channels, outputs), (images, layout) = _window(rng), _groups(rng), _batch(rng)
    sides, size = _sides(rng, kernel, window)
    offset_group = _one_of(rng, *(count for count in (1, 2, 3) if group * channels % count == 0))
    maps = offset_group * kernel[0] * kernel[1]
    offset = 2 * normal(rng, images, 2 * maps, *size)
    return call(
        "NhwcDeformConv",
        w=filters(rng, group * outputs, channels, *kernel),
        x=_maps(rng, layout, images, sides, group * channels),
        offset=_one_of(rng, offset, offset, offset.round()),
        mask=_sometimes(rng, rng.random((images, maps, *size), np.float32), 0.6),
        group=group,
        offset_group=offset_group,
        x_layout=layout,
        **window,
        **_ending(rng, images, size, group * outputs),
    )


def _linear(rng):
    depth, outputs = _one_of(rng, *_CHANNELS, 300), _one_of(rng, *_CHANNELS, 150)
    rows = rng.integers(1, 12, rng.integers(3)).tolist()
    w, transposed = filters(rng, outputs, depth), int(rng.integers(2))
    return call(
        "FusedLinear",
        w=w if transposed else np.ascontiguousarray(w.T),
        residual=_sometimes(rng, normal(rng, *rows, outputs)),
        x=normal(rng, *rows, depth),
        transposed=transposed,
        **_fused(rng, outputs),
    )


CALLS = {
    "NhwcConv2d": generators.map(convolution),
    "NhwcConvTranspose": generators.map(_transposed),
    "NhwcDeformConv": generators.map(_deformable),
    "FusedLinear": generators.map(_linear),
}

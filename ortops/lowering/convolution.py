"""The fused convolutions and matrix products."""

import math
from typing import Any

import numpy as np

from ortops import ops
from ortops.graph.builder import END, Builder
from ortops.graph.values import Value
from ortops.lowering.base import Outputs, lowers
from ortops.ops.convolution import TO_NCHW, TO_NHWC


def activated(g: Builder, op: Any, v: Value) -> Value:
    """The activation of a fused operator, with its scale and shift."""
    functions = {
        "none": lambda: v,
        "relu": lambda: g.op("Relu", v),
        "leaky_relu": lambda: g.op("LeakyRelu", v, alpha=op.alpha),
        "clip": lambda: g.clip(v, op.alpha, op.beta),
        "sigmoid": lambda: g.op("Sigmoid", v),
        "hard_sigmoid": lambda: g.op("HardSigmoid", v, alpha=op.alpha, beta=op.beta),
        "silu": lambda: v * g.op("Sigmoid", v),
        "hard_swish": lambda: v * g.op("HardSigmoid", v, alpha=op.alpha, beta=op.beta),
        "gelu": lambda: v * (g.op("Erf", v / math.sqrt(2)) + 1) * 0.5,
        "gelu_tanh": lambda: (
            v * (g.op("Tanh", (v + v * v * v * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
        ),
        "mish": lambda: v * g.op("Tanh", g.op("Softplus", v)),
    }
    result = functions[op.activation]()
    result = result if op.y_scale == 1 else result * op.y_scale
    return result if op.y_shift == 0 else result + op.y_shift


def fused(g: Builder, op: Any, sums: Value, residual: Value | None) -> Value:
    if residual is None:
        return activated(g, op, sums)
    return activated(g, op, sums) + residual if op.residual_last else activated(g, op, sums + residual)


@lowers(ops.BiasActivation)
def _bias_activation(
    g: Builder, op: ops.BiasActivation, x: Value, bias: Value | None, residual: Value | None
) -> Outputs:
    """It lowers to a node for each step."""
    return [fused(g, op, x if bias is None else x + bias, residual)]


def _nearest(g: Builder, x: Value, scales: Any = None, sizes: Value | None = None) -> Value:
    modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    shape = [*x.shape[:2], None, None]
    return g.op("Resize", x, None, scales, sizes, shape=shape, **modes)


def finished(g: Builder, op: Any, sums: Value, residual: Value | None) -> Outputs:
    if residual is not None:
        residual = g.transpose(residual, TO_NCHW)
        if op.residual_offset or residual.shape[1] != sums.shape[1]:
            residual = g.slice(residual, [1], [op.residual_offset], g.size(sums, 1) + op.residual_offset)
        if getattr(op, "resize_residual", False):
            residual = _nearest(g, residual, sizes=g.shape(sums))
    y = fused(g, op, sums, residual)
    return [y if getattr(op, "y_layout", "nhwc") == "nchw" else g.transpose(y, TO_NHWC)]


def _channels_first(g: Builder, op: Any, x: Value) -> Value:
    return x if getattr(op, "x_layout", "nhwc") == "nchw" else g.transpose(x, TO_NCHW)


def joined(g: Builder, op: Any, xs: list[Value]) -> Value:
    parts = []
    for index, x in enumerate(xs):
        part, offset = _channels_first(g, op, x), op.x_offsets[index] if op.x_offsets else 0
        if offset or (op.x_channels and op.x_channels[index] != part.shape[1]):
            part = g.slice(part, [1], [offset], [offset + op.x_channels[index] if op.x_channels else END])
        if op.x_upsampling and (factor := op.x_upsampling[index]) > 1:
            part = _nearest(g, part, scales=np.array([1, 1, factor, factor], np.float32))
        parts.append(part)
    return g.concat(parts, 1)


def _scaled(g: Builder, w: Value, w_scale: Value | None) -> Value:
    if w_scale is None:
        return w
    return g.cast(g.cast(w, w_scale.dtype) * g.unsqueeze(w_scale, [1, 2, 3]), w.dtype)


def _window(op: Any) -> dict[str, Any]:
    return {"group": op.group} | {name: list(getattr(op, name)) for name in ("strides", "dilations", "pads")}


def _padded_to_same(g: Builder, op: ops.NhwcConv2d, x: Value, w: Value) -> Value:
    """ONNX Runtime refuses `auto_pad` with dilations, and lets it crop where strides are long."""
    strides, sides = g.vector(op.strides), g.shape(x, 2)
    covered = (sides - 1) / strides * strides + (g.shape(w, 2) - 1) * g.vector(op.dilations) + 1
    padding = g.where(covered > sides, covered - sides, 0)
    before, none = (padding + int(op.auto_pad == "same_lower")) / 2, g.vector([0, 0])
    pads = g.concat([none, before, none, padding - before], 0)
    return g.op("Pad", x, pads, shape=[*x.shape[:2], None, None])


@lowers(ops.NhwcConv2d)
def _convolution(
    g: Builder,
    op: ops.NhwcConv2d,
    w: Value,
    w_scale: Value | None,
    bias: Value | None,
    residual: Value | None,
    scale: Value | None,
    xs: list[Value],
) -> Outputs:
    """It lowers to `Conv` between transposes, with a node for each fused step."""
    x, window = joined(g, op, xs), _window(op)
    if scale is not None:
        x = x * g.transpose(scale, TO_NCHW)
    if op.auto_pad != "notset":
        del window["pads"]
        if max(op.dilations) > 1 or max(op.strides) > 2:
            x = _padded_to_same(g, op, x, w)
        else:
            window["auto_pad"] = op.auto_pad.upper()
    return finished(g, op, g.op("Conv", x, _scaled(g, w, w_scale), bias, **window), residual)


@lowers(ops.NhwcConvTranspose)
def _transposed(
    g: Builder,
    op: ops.NhwcConvTranspose,
    w: Value,
    w_scale: Value | None,
    bias: Value | None,
    residual: Value | None,
    x: Value,
) -> Outputs:
    """It lowers to `ConvTranspose`, with a node for each fused step."""
    if w_scale is not None:
        by_group = g.reshape(w, [op.group, -1, *(g.size(w, axis) for axis in (1, 2, 3))])
        scaled = g.cast(by_group, w_scale.dtype) * g.reshape(w_scale, [op.group, 1, -1, 1, 1])
        w = g.reshape(g.cast(scaled, w.dtype), g.shape(w))
    x, extra = _channels_first(g, op, x), list(op.output_padding)
    return finished(g, op, g.op("ConvTranspose", x, w, bias, output_padding=extra, **_window(op)), residual)


@lowers(ops.NhwcDeformConv)
def _deformable(
    g: Builder,
    op: ops.NhwcDeformConv,
    w: Value,
    w_scale: Value | None,
    bias: Value | None,
    residual: Value | None,
    x: Value,
    offset: Value,
    mask: Value | None,
) -> Outputs:
    """It lowers to `DeformConv`, which needs opset 19, with a node for each fused step."""
    inputs = _channels_first(g, op, x), _scaled(g, w, w_scale), offset, bias, mask
    shape = [x.shape[0], w.shape[0], *offset.shape[2:]]
    sums = g.op("DeformConv", *inputs, shape=shape, offset_group=op.offset_group, **_window(op))
    return finished(g, op, sums, residual)


@lowers(ops.FusedLinear)
def _linear(
    g: Builder,
    op: ops.FusedLinear,
    w: Value,
    w_scale: Value | None,
    bias: Value | None,
    residual: Value | None,
    x: Value,
) -> Outputs:
    """It lowers to `MatMul`, with a node for each fused step."""
    w = g.transpose(w, [1, 0]) if op.transposed else w
    sums = g.op("MatMul", x, w if w_scale is None else w * w_scale)
    return [fused(g, op, sums if bias is None else sums + bias, residual)]

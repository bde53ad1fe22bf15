"""Channels-last maps on CUDA: cuDNN convolves, and `BiasActivation` does the steps after it in one pass.

A convolution or pooling is a standard node between two transposes, so the file is valid on any device. A
session on CUDA turns the three nodes into one channels-last kernel: see `runtime/layout.py`.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops import ops
from ortops.errors import OrtopsError
from ortops.graph.editing import Edit
from ortops.graph.matching import FLOATS, NoMatch, expect
from ortops.graph.values import Value
from ortops.lowering.base import LOWERINGS
from ortops.ops.convolution import TO_NCHW, TO_NHWC, Layout
from ortops.optimizer.nhwc.cpu import CpuKernels, activation_of
from ortops.optimizer.nhwc.layers import Convolution, Layer, PerChannel, Source

_REPEATING = {"mode": "nearest", "mapping": "asymmetric", "rounding": "floor"}


class CudaKernels:
    types: Collection[ir.DataType] = FLOATS

    def layer(self, g: Edit, layer: Layer, layout: Layout) -> Value:
        is_planar = layer.convolution is not None and layer.convolution.fields.get("x_layout") == "nchw"
        x = layer.sources[0].tensor if is_planar else _joined(g, layer.sources)
        x = x if layer.gate is None else x * layer.gate
        scale = None if layer.scale is None else _tensor(g, layer.scale)
        if layer.convolution is not None:
            x = _convolved(g, layer.convolution, x, scale)
        elif scale is not None:
            x = x * g.cast(scale, x.dtype)
        residual = _channels(g, layer.residual) if layer.residual else None
        if residual is not None and layer.resize_residual:
            residual = self.resize(g, residual, g.shape(x, 1, 3), **_REPEATING)
        if residual is not None or layer.bias is not None or layer.activation is not None:
            steps = activation_of(layer) | {"residual_last": layer.residual_last}
            bias = None if layer.bias is None else g.cast(_tensor(g, layer.bias), x.dtype)
            x = g.ours(ops.BiasActivation, x=x, bias=bias, residual=residual, **steps)
        return x if layout == "nhwc" else g.transpose(x, TO_NCHW)

    def pool(self, g: Edit, x: Value, **attributes: Any) -> Value:
        return _lowered(g, ops.NhwcPool, attributes, x)

    def global_pool(self, g: Edit, x: Value, reduction: str, keepdims: bool) -> Value:
        return CpuKernels().global_pool(g, x, reduction, keepdims)

    def resize(self, g: Edit, x: Value, size: Value, **attributes: Any) -> Value:
        expect(attributes["mode"] == "nearest")  # The provider interpolates only along the last axes.
        sizes = g.vector([g.shape(x, 0, 1), size, g.shape(x, 3)])
        return g.op("Resize", x, None, None, sizes, shape=sizes.elements(), **_modes(attributes))

    def shuffle(self, g: Edit, sources: tuple[Source, ...], groups: int) -> Value:
        order = np.arange(sum(source.channels for source in sources)).reshape(groups, -1).T.ravel()
        return g.take(_joined(g, sources), order, 3)

    def roi_align(self, g: Edit, **fields: Any) -> Value:
        raise NoMatch  # Its CUDA kernel reads NCHW.


def _tensor(g: Edit, numbers: PerChannel) -> Value:
    """Constants are combined in float32, and only then rounded to the type of the maps."""
    return numbers if isinstance(numbers, Value) else g.constant(np.ascontiguousarray(numbers, np.float32))


def _modes(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"coordinate_transformation_mode": attributes["mapping"], "nearest_mode": attributes["rounding"]}


def _channels(g: Edit, source: Source) -> Value:
    if source.channels == source.tensor.shape[3]:
        return source.tensor
    return g.slice(source.tensor, [3], [source.offset], [source.offset + source.channels])


def _joined(g: Edit, sources: tuple[Source, ...]) -> Value:
    parts = []
    for source in sources:
        part = _channels(g, source)
        if source.upsampling > 1:
            scales = np.array([1, source.upsampling, source.upsampling, 1], np.float32)
            part = g.op("Resize", part, None, scales, **_modes(_REPEATING))
        parts.append(part)
    return g.concat(parts, 3)


def _convolved(g: Edit, convolution: Convolution, x: Value, scale: Value | None) -> Value:
    fields, w = dict(convolution.fields), convolution.weights
    if convolution.operator is not ops.NhwcConv2d:
        sampling = [fields.pop(name) for name in ("offset", "mask") if name in fields]
        return _lowered(g, convolution.operator, fields, w, scale, None, None, x, *sampling)
    planes = x if fields.pop("x_layout", "nhwc") == "nchw" else g.transpose(x, TO_NCHW)
    if "auto_pad" in fields:
        fields |= {"auto_pad": fields["auto_pad"].upper(), "pads": None}
    w = w if scale is None else g.cast(w, np.float32) * g.unsqueeze(scale, [1, 2, 3])
    return g.transpose(g.op("Conv", planes, g.cast(w, x.dtype), **fields), TO_NHWC)


def _lowered(
    g: Edit, operator: type[ops.Operator], attributes: dict[str, Any], *inputs: Value | None
) -> Value:
    """The standard nodes of one of our CPU operators."""
    names = {spec.name: spec.name for spec in (*operator.input_specs, *operator.output_specs)}
    try:
        op = operator(**names, **attributes)
    except OrtopsError as error:
        raise NoMatch(error) from None
    [y] = LOWERINGS[operator](g, op, *inputs)
    assert y is not None
    return y

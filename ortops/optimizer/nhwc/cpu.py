"""Our channels-last operators, as the nodes that the layout's propagation asks for."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops import ops
from ortops.graph.editing import Edit
from ortops.graph.values import Value
from ortops.ops.convolution import Layout
from ortops.optimizer.nhwc.layers import Layer, PerChannel, Source


class CpuKernels:
    types: Collection[ir.DataType] = (ir.DataType.FLOAT,)

    def layer(self, g: Edit, layer: Layer, layout: Layout) -> Value:
        fields = _ending(layer) | {"bias": row(layer.bias), "scale": layer.gate}
        if (convolution := layer.convolution) is None:
            return g.ours(
                ops.NhwcElementwise, factors=row(layer.scale), **fields, **_gathering(layer.sources)
            )
        fields |= {
            "w": convolution.weights,
            "w_scale": row(layer.scale),
            "y_layout": layout,
            **convolution.fields,
        }
        fields["resize_residual"] = layer.resize_residual
        if convolution.operator is ops.NhwcConv2d:
            is_planar = fields.get("x_layout") == "nchw"
            fields |= {"x": [layer.sources[0].tensor]} if is_planar else _gathering(layer.sources)
        else:
            del fields["scale"]
            fields["x"] = layer.sources[0].tensor
        return g.ours(convolution.operator, **fields)

    def pool(self, g: Edit, x: Value, **attributes: Any) -> Value:
        return g.ours(ops.NhwcPool, x=x, **attributes)

    def global_pool(self, g: Edit, x: Value, reduction: str, keepdims: bool) -> Value:
        return g.ours(ops.Reduce, x=x, reduction=reduction, axes=[1, 2], keepdims=keepdims)

    def resize(self, g: Edit, x: Value, size: Value, **attributes: Any) -> Value:
        return g.ours(ops.NhwcResize, x=x, size=size, **attributes)

    def shuffle(self, g: Edit, sources: tuple[Source, ...], groups: int) -> Value:
        return g.ours(ops.NhwcElementwise, shuffle_groups=groups, **_gathering(sources))

    def roi_align(self, g: Edit, **fields: Any) -> Value:
        return g.ours(ops.NhwcRoiAlign, **fields)


def _gathering(sources: tuple[Source, ...]) -> dict[str, Any]:
    fields: dict[str, Any] = {"x": [source.tensor for source in sources]}
    if not all(source.is_whole for source in sources):
        fields["x_offsets"] = [source.offset for source in sources]
        fields["x_channels"] = [source.channels for source in sources]
        fields["x_upsampling"] = [source.upsampling for source in sources]
    return fields


def activation_of(layer: Layer) -> dict[str, Any]:
    fields: dict[str, Any] = {"y_scale": layer.y_scale, "y_shift": layer.y_shift}
    if activation := layer.activation:
        fields |= {"activation": activation.name, "alpha": activation.alpha, "beta": activation.beta}
    return fields


def _ending(layer: Layer) -> dict[str, Any]:
    fields = activation_of(layer)
    if residual := layer.residual:
        fields |= {"residual": residual.tensor, "residual_offset": residual.offset}
        fields["residual_last"] = layer.residual_last
    return fields


def row(numbers: PerChannel | None) -> PerChannel | None:
    return np.ascontiguousarray(numbers, np.float32) if isinstance(numbers, np.ndarray) else numbers

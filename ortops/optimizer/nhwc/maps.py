"""The feature maps of one graph, in whichever layout each reader needs."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit
from ortops.graph.values import Type, Value
from ortops.ops.convolution import TO_NCHW, TO_NHWC, Layout
from ortops.optimizer.nhwc.layers import Layer, PerChannel, Source, view_of
from ortops.optimizer.nhwc.readers import constants_in, is_read_only_by, stored_numbers


class Kernels(Protocol):
    """The nodes that a device has for channels-last maps. Each method may raise NoMatch."""

    types: Collection[ir.DataType]
    """The types of the maps that it has nodes for."""

    def layer(self, g: Edit, layer: Layer, layout: Layout) -> Value: ...
    def pool(self, g: Edit, x: Value, **attributes: Any) -> Value: ...
    def global_pool(self, g: Edit, x: Value, reduction: str, keepdims: bool) -> Value: ...
    def resize(self, g: Edit, x: Value, size: Value, **attributes: Any) -> Value: ...
    def shuffle(self, g: Edit, sources: tuple[Source, ...], groups: int) -> Value: ...
    def roi_align(self, g: Edit, **fields: Any) -> Value: ...


class Maps:
    """It is keyed by the graph's own values, which are NCHW."""

    def __init__(self, g: Edit, graph: ir.Graph, kernels: Kernels, wanted: Collection[ir.Value]) -> None:
        self.g, self.kernels = g, kernels
        self.wanted = wanted
        """The values from which some later node gains if they are channels-last."""
        self.constants = constants_in(graph)
        self.layers: dict[ir.Value, Layer] = {}
        self.replacements: dict[ir.Value, Value] = {}
        """New values in the layout of the old ones."""
        self.resized: dict[ir.Value, Source] = {}
        """For the results of nearest resizing, what was resized."""
        self._stored: dict[Layer, Value] = {}
        self._transposed: dict[ir.Value, Layer] = {}

    def has(self, value: ir.Value | None) -> bool:
        return value in self.layers

    def set_stored(self, value: ir.Value, tensor: Value) -> None:
        """`tensor` holds `value`, channels last."""
        self.layers[value] = _view_of_tensor(tensor, value)

    def layer(self, value: ir.Value) -> Layer:
        if value in self.layers:
            return self.layers[value]
        if value not in self._transposed:
            self._transposed[value] = _view_of_tensor(self.g.transpose(self.plain(value), TO_NHWC), value)
        return self._transposed[value]

    def stored(self, value: ir.Value) -> Value:
        return self.store(self.layer(value))

    def store(self, layer: Layer) -> Value:
        if _is_tensor(layer):
            return layer.sources[0].tensor
        if layer not in self._stored:
            self._stored[layer] = self.kernels.layer(self.g, layer, "nhwc")
        return self._stored[layer]

    def sources(self, value: ir.Value) -> tuple[Source, ...]:
        layer = self.layer(value)
        return layer.sources if layer.is_view else (Source(self.store(layer), layer.channels),)

    def one_source(self, value: ir.Value) -> Source:
        first, *others = self.sources(value)
        return Source(self.stored(value), self.layer(value).channels) if others else first

    def plain(self, value: ir.Value) -> Value:
        """`value` as the graph had it."""
        if value in self.layers and value not in self.replacements:
            layer = self.layers[value]
            if layer in self._stored or layer.convolution is None:
                self.replacements[value] = self.g.transpose(self.store(layer), TO_NCHW)
            else:
                self.replacements[value] = self.kernels.layer(self.g, layer, "nchw")
        return self.replacements.get(value) or self.g.tensor(value)

    def optional(self, value: ir.Value | None) -> Value | None:
        return None if value is None else self.plain(value)

    def is_private(self, x: ir.Value, nodes: Collection[ir.Node]) -> bool:
        """Whether `nodes` may become steps of the layer that makes `x`, since nothing else reads it."""
        return self.has(x) and is_read_only_by(x, nodes)

    def extend(
        self, x: ir.Value, nodes: Collection[ir.Node], y: ir.Value, step: Callable[[Layer], Layer]
    ) -> None:
        """`y` is a step after `x`, in the same kernel if possible."""
        layer = m.attempt(step, self.layers[x]) if self.is_private(x, nodes) else None
        if layer is None or layer.convolution is None:
            m.expect(y in self.wanted)
        self.layers[y] = layer or step(view_of(self.sources(x)))

    def per_channel(self, value: ir.Value, channels: int) -> PerChannel:
        """A constant of one number or of one for each channel, as a row of float32."""
        m.expect(value in self.constants and value.dtype in self.kernels.types)
        count = np.prod([m.fixed(size) for size in m.shape(value)], dtype=int)
        m.expect(count in (1, channels))
        if (numbers := stored_numbers(value)) is not None:
            return np.broadcast_to(numbers.astype(np.float32), channels)
        row = self.g.reshape(self.g.cast(self.g.tensor(value), np.float32), [int(count)])
        return self.g.expand(row, [channels])

    def again(self, node: ir.Node, inputs: list[Value | None], **changes: Any) -> None:
        """Runs a standard node on channels-last inputs."""
        m.expect(all(each.dtype in self.kernels.types for each in node.outputs))
        types = [Type.of(each) for each in node.outputs]
        m.expect(all(len(kind.shape) == 4 for kind in types))
        types = [replace(kind, shape=tuple(kind.shape[axis] for axis in TO_NHWC)) for kind in types]
        results = self.g.emit(node.op_type, inputs, types, **dict(node.attributes) | changes)
        layers = [_view_of_tensor(new, old) for new, old in zip(results, node.outputs, strict=True)]
        self.layers.update(zip(node.outputs, layers, strict=True))


def channels_of(value: ir.Value) -> int:
    channels = m.fixed(m.shape(value, 4)[1])
    m.expect(channels > 0 and value.dtype in m.FLOATS)
    return channels


def _view_of_tensor(tensor: Value, value: ir.Value) -> Layer:
    m.expect(tensor.type.has_rank)
    return view_of((Source(tensor, channels_of(value)),))


def _is_tensor(layer: Layer) -> bool:
    return layer.is_view and len(layer.sources) == 1 and layer.sources[0].is_whole

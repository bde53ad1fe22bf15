"""Writes QuantizeLinear and DequantizeLinear around chosen nodes, which ONNX Runtime then runs in int8.

The scheme is that of its static quantizer. That one takes quadratic time, overlooks subgraphs, and drops a
Relu or a Clip even where the quantizer after it does not do the same job.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortops.graph.protos import all_nodes

Ranges = Mapping[str, tuple[float, float]]

_TINY = np.finfo(np.float32).tiny
# Half of int32, which leaves room for the products that are added to it.
_LARGEST_BIAS = 2**30


class Grid(NamedTuple):
    """The values that integer levels stand for: `(level - zero_point) * scale`."""

    scale: np.ndarray
    zero_point: np.ndarray


@dataclass(frozen=True)
class Weights:
    """Where the float weights are, and how they become int8."""

    folder: Path
    highest_level: int
    per_channel: bool


def activations_read(node: onnx.NodeProto) -> list[str]:
    return list(node.input if node.op_type in ("Add", "Concat") else node.input[:1])


def insert_quantizers(model: onnx.ModelProto, chosen: set[str], ranges: Ranges, weights: Weights) -> None:
    """`chosen` holds the first output of each node to quantize, and `ranges` those of all their tensors."""
    writer = _Writer(model.graph, ranges, weights)
    for node in _without_implied_activations(model, chosen, ranges):
        if node.output and node.output[0] in chosen:
            writer.add_quantized(node)
        else:
            writer.nodes.append(node)
    nodes = [*writer.quantize_parameters(), *writer.nodes]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    readers = _readers(model)
    needed = [tensor for tensor in model.graph.initializer if readers[tensor.name]]
    del model.graph.initializer[:]
    model.graph.initializer.extend(needed)


def _readers(model: onnx.ModelProto) -> Counter[str]:
    """How often each value is used, in subgraphs and as an output too."""
    nodes = list(all_nodes(model))
    graphs = [model.graph, *(attribute.g for node in nodes for attribute in node.attribute)]
    outputs = Counter(value.name for graph in graphs for value in graph.output)
    return outputs + Counter(name for node in nodes for name in node.input)


def _without_implied_activations(
    model: onnx.ModelProto, chosen: set[str], ranges: Ranges
) -> list[onnx.NodeProto]:
    """Leaves out each Relu and Clip whose work is done by the limits of its output's quantizer."""
    readers, constants = _readers(model), {"", *(tensor.name for tensor in model.graph.initializer)}
    kept, rescaling = [], dict[str, onnx.NodeProto]()
    for node in model.graph.node:
        is_chosen = bool(node.output) and node.output[0] in chosen
        if is_chosen and node.op_type in ("Relu", "Clip") and node.input[0] in rescaling:
            low, high = ranges[node.output[0]]
            # A quantizer's range includes 0, which a Clip's need not.
            is_implied = node.op_type == "Relu" or (low <= 0 < high and constants.issuperset(node.input[1:]))
            if is_implied and readers[node.input[0]] == 1:
                rescaling[node.input[0]].output[0] = node.output[0]
                continue
        if is_chosen and node.op_type in ("Conv", "Add", "Concat"):
            rescaling[node.output[0]] = node
        kept.append(node)
    return kept


class _Writer:
    def __init__(self, graph: onnx.GraphProto, ranges: Ranges, weights: Weights) -> None:
        self.graph, self.ranges, self.weights = graph, ranges, weights
        self.nodes: list[onnx.NodeProto] = []
        self.floats = {tensor.name: tensor for tensor in graph.initializer}
        self.grids: dict[str, Grid] = {}
        self.convolutions: dict[str, list[onnx.NodeProto]] = defaultdict(list)  # By their weights.

    def add_quantized(self, node: onnx.NodeProto) -> None:
        for index, name in enumerate(activations_read(node)):
            # The other readers of a float node's result keep its exact values.
            if name not in self.grids:
                node.input[index] = f"{name}/rounded"
                if node.input[index] not in self.grids:
                    self._add_pair(name, node.input[index], _grid(*self.ranges[name]))
        result, node.output[0] = node.output[0], f"{node.output[0]}/exact"
        self.nodes.append(node)
        if node.op_type == "Conv":
            self.convolutions[node.input[1]].append(node)
        keeps_grid = node.op_type in ("MaxPool", "Resize")
        grid = self.grids[node.input[0]] if keeps_grid else _grid(*self.ranges[result])
        self._add_pair(node.output[0], result, grid)

    def _add_pair(self, source: str, result: str, grid: Grid) -> None:
        self.grids[result] = grid
        dequantize = self._dequantizer(result, grid)
        levels, *parameters = dequantize.input
        self.nodes += [helper.make_node("QuantizeLinear", [source, *parameters], [levels]), dequantize]

    def _dequantizer(self, result: str, grid: Grid) -> onnx.NodeProto:
        names = [f"{result}/{part}" for part in ("levels", "scale", "zero_point")]
        self.graph.initializer.extend(map(numpy_helper.from_array, grid, names[1:]))
        return helper.make_node("DequantizeLinear", names, [result], axis=0 if grid.scale.ndim else None)

    def quantize_parameters(self) -> list[onnx.NodeProto]:
        """Points the convolutions at integer weights and biases, and gives the nodes that read those."""
        return [node for name, users in self.convolutions.items() for node in self._parameters(name, users)]

    def _parameters(self, name: str, convolutions: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
        weight = self._read(name)
        biases = [(node, self._read(node.input[2])) for node in convolutions if any(node.input[2:])]
        steps = [np.abs(weight).reshape(len(weight), -1).max(1) / self.weights.highest_level]
        steps += [np.abs(bias) / self.grids[node.input[0]].scale / _LARGEST_BIAS for node, bias in biases]
        scale = _usable(np.max(steps, axis=0 if self.weights.per_channel else None))
        nodes = [self._constant(f"{name}/rounded", weight, scale, np.int8)]
        for node in convolutions:
            node.input[1] = f"{name}/rounded"
        for node, bias in biases:
            node.input[2] = f"{node.output[0]}/bias"
            product_scale = _usable(scale * self.grids[node.input[0]].scale)
            nodes.append(self._constant(node.input[2], bias, product_scale, np.int32))
        return nodes

    def _read(self, name: str) -> np.ndarray:
        copy = onnx.TensorProto()  # Reading a tensor from its file leaves the bytes in it.
        copy.CopyFrom(self.floats[name])
        return numpy_helper.to_array(copy, str(self.weights.folder))

    def _constant(self, result: str, values: np.ndarray, scale: np.ndarray, dtype: type) -> onnx.NodeProto:
        node = self._dequantizer(result, Grid(scale, np.zeros_like(scale, dtype)))
        levels = np.rint(values / scale.reshape(-1, *[1] * (values.ndim - 1))).astype(dtype)
        self.graph.initializer.append(numpy_helper.from_array(levels, node.input[0]))
        return node


def _grid(low: float, high: float) -> Grid:
    """The grid on which uint8 spans this range and 0."""
    low, high = min(low, 0), max(high, 0)
    scale = _usable((high - low) / 255)
    return Grid(scale, np.array(round(-low / scale.item()), np.uint8))


def _usable(scale: np.ndarray | float) -> np.ndarray:
    return np.where(scale < _TINY, 1, scale).astype(np.float32)

"""Writes QuantizeLinear and DequantizeLinear around chosen nodes, which ONNX Runtime then runs in int8.

The scheme is that of its static quantizer. That one takes quadratic time, overlooks subgraphs, and drops a
Relu or a Clip even where the quantizer after it does not do the same job.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.graph.editing import Edit, Editor
from ortops.graph.values import Value

Ranges = Mapping[str, tuple[float, float]]

_TINY = np.finfo(np.float32).tiny
# Half of int32, which leaves room for the products that are added to it.
_LARGEST_BIAS = 2**30
FIRST_PER_CHANNEL_OPSET = 13


class Grid(NamedTuple):
    """The values that integer levels stand for: `(level - zero_point) * scale`."""

    scale: np.ndarray
    zero_point: np.ndarray


class Statistics(NamedTuple):
    ranges: Ranges
    """Those of all activations that the quantized nodes read or write."""
    input_means: Mapping[str, np.ndarray]
    """The mean of each channel that a convolution reads, by the convolution's name."""


def activations_read(node: ir.Node) -> list[ir.Value]:
    inputs = node.inputs if node.op_type in ("Add", "Concat") else node.inputs[:1]
    return [value for value in inputs if value is not None]


def insert_quantizers(
    editor: Editor, nodes: Sequence[ir.Node], statistics: Statistics, highest_level: int
) -> None:
    """Weights reach `highest_level`."""
    ranges = statistics.ranges
    grids: dict[ir.Value | None, Grid] = {}  # Those of the tensors that have been rounded.
    rounded: dict[ir.Value, ir.Value] = {}
    convolutions: dict[ir.Value | None, list[ir.Node]] = defaultdict(list)  # By their weights.

    def round_to(g: Edit, value: ir.Value, grid: Grid) -> Value:
        result = _dequantized(g, g.op("QuantizeLinear", value, *grid), grid)
        grids[result.ir_value] = grid
        return result

    implied = _implied_activations(nodes, ranges)
    for node in (node for node in nodes if node not in implied):
        with editor.at(node) as g:
            for index, value in enumerate(activations_read(node)):
                if value not in grids:  # The other readers of a float node's result keep its exact values.
                    if value not in rounded:
                        rounded[value] = round_to(g, value, _grid(*ranges[str(value.name)])).ir_value
                    g.set_input(index, rounded[value])
        last = next((reader for reader in node.outputs[0].consumers() if reader in implied), node)
        keeps_grid = node.op_type in ("MaxPool", "Resize")
        grid = grids[node.inputs[0]] if keeps_grid else _grid(*ranges[str(last.outputs[0].name)])
        with editor.at(last) as g:
            g.replace(last.outputs[0], round_to(g, node.outputs[0], grid))
        if node.op_type == "Conv":
            convolutions[node.inputs[1]].append(node)
    for users in convolutions.values():
        scales = {node: grids[node.inputs[0]].scale for node in users}
        _quantize_parameters(editor, scales, statistics.input_means, highest_level)
    quantized = set(nodes)
    for node in editor.nodes("Conv", "ConvTranspose", "Gemm"):
        if node not in quantized and node.inputs[0] in grids and _leads_to_quantizer(node):
            # ONNX Runtime takes a node between two quantizers for an int8 one, and rounds its weights
            # itself. It does not look through a Sum, which here changes nothing.
            with editor.at(node) as g:
                g.set_input(0, g.op("Sum", node.inputs[0]))


def _leads_to_quantizer(node: ir.Node) -> bool:
    return any(
        reader.op_type == "QuantizeLinear"
        or (reader.op_type in ("Relu", "Clip") and _leads_to_quantizer(reader))
        for reader in node.outputs[0].consumers()
    )


def _implied_activations(nodes: Sequence[ir.Node], ranges: Ranges) -> set[ir.Node]:
    """Each Relu and Clip whose work is done by the limits of its output's quantizer."""
    rescaling = {node.outputs[0] for node in nodes if node.op_type in ("Conv", "Add", "Concat")}

    def is_implied(node: ir.Node) -> bool:
        [x], (low, high) = activations_read(node), ranges[str(node.outputs[0].name)]
        has_fixed_limits = all(value is None or value.is_initializer() for value in node.inputs[1:])
        is_only_reader = x in rescaling and len(x.uses()) == 1 and not x.is_graph_output()
        # A quantizer's range includes 0, which a Clip's need not.
        return is_only_reader and (node.op_type == "Relu" or (low <= 0 < high and has_fixed_limits))

    return {node for node in nodes if node.op_type in ("Relu", "Clip") and is_implied(node)}


def _quantize_parameters(
    editor: Editor,
    input_scales: Mapping[ir.Node, np.ndarray],
    input_means: Mapping[str, np.ndarray],
    highest: int,
) -> None:
    """Points convolutions that share their weights at integer weights and biases."""
    weight = _read(next(iter(input_scales)).inputs[1])
    biases = {node: _read(node.inputs[2]) for node in input_scales if any(node.inputs[2:])}
    steps = [np.abs(weight).reshape(len(weight), -1).max(1) / highest]
    steps += [np.abs(bias) / input_scales[node] / _LARGEST_BIAS for node, bias in biases.items()]
    scale = _usable(np.max(steps, axis=0 if editor.opset >= FIRST_PER_CHANNEL_OPSET else None))
    shared, rounding = None, _rounding_errors(weight, scale)
    for node, input_scale in input_scales.items():
        with editor.at(node) as g:
            shared = shared or _integers(g, weight, scale, np.int8).ir_value
            g.set_input(1, shared)
            # Rounded weights shift each channel's mean, which the bias takes back.
            means = input_means[str(node.name)].reshape(-1, weight.shape[1], 1)  # A row for each group.
            shift = (rounding.reshape(len(means), -1, weight.shape[1]) @ means).ravel()
            node.resize_inputs(3)
            g.set_input(2, _integers(g, biases.get(node, 0) - shift, _usable(scale * input_scale), np.int32))


def _rounding_errors(weight: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Their sum for each pair of an output channel and an input channel."""
    taps, step = weight.reshape(*weight.shape[:2], -1), scale.reshape(-1, 1, 1)
    return (np.rint(taps / step) * step - taps).sum(2)


def _read(value: ir.Value | None) -> np.ndarray:
    assert value is not None and value.const_value is not None
    array = value.const_value.numpy().copy()
    if isinstance(value.const_value, ir.ExternalTensor):
        value.const_value.release()  # It would keep the file open.
    return array


def _integers(g: Edit, values: np.ndarray, scale: np.ndarray, dtype: type) -> Value:
    levels = np.rint(values / scale.reshape(-1, *[1] * (values.ndim - 1))).astype(dtype)
    return _dequantized(g, g.constant(levels), Grid(scale, np.zeros_like(scale, dtype)))


def _dequantized(g: Edit, levels: Value, grid: Grid) -> Value:
    return g.op("DequantizeLinear", levels, *grid, axis=0 if grid.scale.ndim else None)


def _grid(low: float, high: float) -> Grid:
    """The grid on which uint8 spans this range and 0."""
    low, high = min(low, 0), max(high, 0)
    scale = _usable((high - low) / 255)
    return Grid(scale, np.array(round(-low / scale.item()), np.uint8))


def _usable(scale: np.ndarray | float) -> np.ndarray:
    return np.where(scale < _TINY, 1, scale).astype(np.float32)

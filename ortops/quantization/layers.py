"""Which nodes can run in int8, and which of their values make a difference."""

from collections.abc import Collection

import onnx_ir as ir

from ortops.graph.matching import kind
from ortops.quantization.qdq import activations_read

# Quantized between convolutions only. Elsewhere they handle boxes and scores, which 8 bits would ruin.
_LINKS = {"Add", "Clip", "Concat", "MaxPool", "Relu", "Resize"}
_MOVES = {"Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_SILU_FLOOR = -8.0  # SiLU is within 0.003 of 0 from here down.


def choose_nodes(graph: ir.Graph, excluded: Collection[str]) -> list[ir.Node]:
    """The float32 convolutions with constant weights, and the links that lead from one to another."""
    weights = {None, *(value for value in graph.initializers.values() if value.dtype == ir.DataType.FLOAT)}
    fed: dict[ir.Value, ir.Node] = {}
    for node in graph:
        is_layer = kind(node) == "Conv" and weights.issuperset(node.inputs[1:]) and not _decodes_boxes(node)
        is_link = kind(node) in _LINKS and all(value in fed for value in activations_read(node))
        if (is_layer or is_link) and node.name not in excluded:
            fed[node.outputs[0]] = node
    chosen, wanted = [], set[ir.Value | None]()
    for result, node in reversed(fed.items()):
        if node.op_type == "Conv" or result in wanted:
            chosen.append(node)
            wanted.update(node.inputs)
    return chosen[::-1]


def last_convolutions(graph: ir.Graph, layers: Collection[str]) -> list[ir.Node]:
    """Those of `layers` whose results reach no other: a detector's heads."""
    last, reaching = [], set[ir.Value | None]()
    for node in reversed(graph):
        reaches = not reaching.isdisjoint(node.outputs)
        if node.name in layers and not reaches:
            last.append(node)
        if (reaches or node.name in layers) and kind(node) != "Shape":
            reaching.update(node.inputs)
    return last


def activation_floor(value: ir.Value) -> float | None:
    """The level under which all readers of `value` give 0, if they are a SiLU or a hard swish."""
    readers = sorted(value.consumers(), key=lambda node: kind(node) == "Mul")
    if value.is_graph_output():
        return None
    if [kind(node) for node in readers] == ["HardSwish"]:
        return -3.0
    if len(readers) != 2 or kind(product := readers[1]) != "Mul":
        return None
    gate, floor = readers[0], None
    if kind(gate) == "Sigmoid":
        floor = _SILU_FLOOR
    elif kind(gate) == "HardSigmoid" and (slope := gate.attributes.get_float("alpha", 0.2)) > 0:
        floor = -gate.attributes.get_float("beta", 0.5) / slope
    elif kind(gate) == "Add" and _number(gate, 1) == 3 and (clip := _only_reader(gate)) is not None:
        gate, floor = clip, -3.0 if kind(clip) == "Clip" and _number(clip, 1) == 0 else None
    return floor if _only_reader(gate) is product else None


def _only_reader(node: ir.Node) -> ir.Node | None:
    readers = node.outputs[0].consumers()
    return readers[0] if len(readers) == 1 and not node.outputs[0].is_graph_output() else None


def _number(node: ir.Node, index: int) -> float | None:
    value = node.inputs[index] if index < len(node.inputs) else None
    tensor = None if value is None else value.const_value
    return tensor.numpy().item() if tensor is not None and tensor.size == 1 else None


def _decodes_boxes(convolution: ir.Node) -> bool:
    """Whether it takes the mean of a distribution, as YOLO's DFL does to get the sides of a box."""
    node = convolution
    while (value := node.inputs[0]) is not None and (producer := value.producer()) is not None:
        if kind(node := producer) not in _MOVES:
            break
    return kind(node) == "Softmax"

"""Which nodes may run in float16.

Layers do: the convolutions and matrix products that take nearly all the time. Another node does only if it
lies between layers. So all that leads from a layer to an output, a comparison, a sampling position, a
normalisation or a softmax stays float32, and no list of a detector's tensors is needed.
"""

import math
from typing import Literal

import onnx
import onnx_ir as ir

from ortops import ops
from ortops.graph import matching as m
from ortops.graph.walking import bodies, with_bodies
from ortops.ops.fields import FLOAT
from ortops.optimizer.float16.weights import Weights

Chosen = dict[ir.Node, list[int]]
"""For each node, the inputs whose type changes with that of its results."""

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
READ_ONLY_SIZES = ("Shape", "Size")

_MOVES = (*m.VIEWS, "Identity", "Transpose", "Split", "Slice", "Gather", "Expand")
_SCALES = ("Add", "Mul", "Div", "BiasActivation")
# None of these leaves the range of its operands by much, and ONNX Runtime's CUDA provider has each for
# float16 wherever it has it for float32.
BETWEEN_LAYERS = frozenset(
    """Abs Add AveragePool Clip Concat DepthToSpace Div Elu Erf GatherElements Gelu GlobalAveragePool
    GlobalMaxPool HardSigmoid HardSwish LeakyRelu Max MaxPool Min Mish Mul Neg PRelu Pad ReduceMax ReduceMean
    Relu Resize Selu Sigmoid Softplus SpaceToDepth Sub Sum Tanh Tile Upsample Where""".split()  # noqa: SIM905
).union(_MOVES)
FIRST_OPSET = {"Clip": 12}
# Fewer terms than this make no layer, but a change of coordinates such as from centres to corners.
_LEAST_TERMS = 8


def choose_nodes(graph: ir.Graph, weights: Weights) -> Chosen:
    nodes = list(with_bodies(graph))
    layers = _layers(nodes, weights)
    able = {
        node: operands
        for node in nodes
        if (operands := _shared_operands(node, weights)) and (node in layers or m.kind(node) not in LAYERS)
    }
    exact = _needed_exactly(nodes, able, layers)
    chosen: Chosen = {}
    halves: set[ir.Value | None] = set()
    for node, operands in able.items():
        follows = any(node.inputs[index] in halves for index in operands)
        # A transpose loses nothing, and the runtime cancels those that stand next to a convolution.
        if node in layers or (follows and (exact.isdisjoint(node.outputs) or m.kind(node) == "Transpose")):
            chosen[node] = operands
            halves.update(node.outputs)
    return chosen


def _needed_exactly(nodes: list[ir.Node], able: Chosen, layers: set[ir.Node]) -> set[ir.Value | None]:
    """The values that reach a float32 node or an output without passing a layer."""
    exact: set[ir.Value | None] = set()
    for node in reversed(nodes):
        exact.update(value for value in node.outputs if value.is_graph_output())
        if m.kind(node) not in READ_ONLY_SIZES:
            rounded = able.get(node, ()) if node in layers or exact.isdisjoint(node.outputs) else ()
            exact.update(value for index, value in enumerate(node.inputs) if value and index not in rounded)
    return exact


def _shared_operands(node: ir.Node, weights: Weights) -> list[int]:
    """The inputs that have the type of the results, or none if the node cannot work in float16."""
    if not node.outputs or node.outputs[0].dtype != ir.DataType.FLOAT:
        return []
    shared = _of_ours(node) if node.domain == ops.DOMAIN else _of_standard(node, weights)
    operands = {index: value for index, value in enumerate(node.inputs) if value and shared and shared[index]}
    is_able = all(value.dtype == ir.DataType.FLOAT and weights.fits(value) for value in operands.values())
    # The indices of a MaxPool depend on a comparison.
    is_able &= all(value.dtype == ir.DataType.FLOAT for value in node.outputs if value.uses())
    return list(operands) if is_able else []


def _of_standard(node: ir.Node, weights: Weights) -> list[bool]:
    name = m.kind(node)
    if not (name in BETWEEN_LAYERS or name in LAYERS) or m.opset(node) < FIRST_OPSET.get(name, 1):
        return []
    if name == "Div" and not weights.is_constant(m.operand(node, 1)):
        return []
    schema = onnx.defs.get_schema(name, m.opset(node))
    formal = [each.type_str == schema.outputs[0].type_str for each in schema.inputs]
    return formal + formal[-1:] * len(node.inputs)


def _of_ours(node: ir.Node) -> list[bool]:
    """Our kernels compute in float32 whatever they store, and take positions in a type of their own."""
    operator = ops.OPERATORS[node.op_type]
    is_pooling = operator.family() == "roi" and len(node.outputs) == 1
    is_mean = node.op_type == "Reduce" and m.attribute(node, "reduction") in ("mean", "max")
    if not (is_pooling or is_mean or node.op_type in ("BiasActivation", "CropTensor", "DeformableAttention")):
        return []
    formal = [spec.types is FLOAT for spec in operator.input_specs]
    return formal + formal[-1:] * len(node.inputs)


def _layers(nodes: list[ir.Node], weights: Weights) -> set[ir.Node]:
    """The products with weights, and those of attention. Others may well be box arithmetic."""
    layers: set[ir.Node] = set()
    from_sizes: set[ir.Value] = set()
    # Where a value comes from, if it has only been moved, shifted or scaled since.
    sources: dict[ir.Value | None, Literal["layer", "softmax"]] = {}
    for node in nodes:
        name = m.kind(node)
        varying = [
            each for each in node.inputs if each and not (each in from_sizes or weights.is_constant(each))
        ]
        if name in READ_ONLY_SIZES or not (varying or bodies(node)):
            from_sizes.update(node.outputs)
        elif name == "Softmax":
            sources[node.outputs[0]] = "softmax"
        elif name in (*_MOVES, *_SCALES) and len(varying) == 1 and varying[0] in sources:
            sources |= dict.fromkeys(node.outputs, sources[varying[0]])
        elif name in LAYERS and _shared_operands(node, weights):
            factors = [each for each in node.inputs[:2] if each]
            origins = [sources.get(each) for each in factors]
            # Weights behind a softmax take the mean of a distribution, as YOLO's box heads do.
            is_weighted = any(map(weights.is_constant, factors)) and "softmax" not in origins
            if (is_weighted or all(origins)) and _terms(node) >= _LEAST_TERMS:
                layers.add(node)
                sources[node.outputs[0]] = "layer"
    return layers


def _terms(node: ir.Node) -> float:
    """How many products make one element of the result. A size that varies is taken to be large."""
    second = m.operand(node, 1).shape
    if second is None:
        return math.inf
    match node.op_type:
        case "Conv":
            sizes = second[1:]
        case "ConvTranspose":
            sizes = (second[0], *second[2:])
        case "Gemm":
            sizes = (second[m.attribute(node, "transB", 0)],)
        case _:
            sizes = (second[max(len(second) - 2, 0)],)
    return math.prod(size if isinstance(size, int) else math.inf for size in sizes)

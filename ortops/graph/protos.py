"""Walking a model's protobuf, for tools that only read it and need not pay for onnx-ir."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

import onnx

from ortops import ops
from ortops.errors import OrtopsError

# Exporters write these for every free size, without meaning that the sizes are equal.
NO_NAMES = ("", "?", "*", "-1", "None")
_COMMON_WITHOUT_BODIES = frozenset(["BatchNormalization", "Cast", "Concat", "Constant", "Conv", "Gather"])


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node, those in subgraphs and in the model's functions included."""
    yield from with_subgraphs(model.graph.node)
    for function in model.functions:
        yield from with_subgraphs(function.node)


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    """The main graph, and every branch and body."""
    yield model.graph
    for node in all_nodes(model):
        yield from subgraphs(node)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """A node's own branches or body."""
    if node.op_type in _COMMON_WITHOUT_BODIES and not node.domain:  # Reading attributes is slow.
        return []
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """The inputs of a node, and of all nodes inside it."""
    for each in with_subgraphs([node]):
        yield from each.input


def with_subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from with_subgraphs(graph.node)


def sort_nodes(model: onnx.ModelProto) -> None:
    """Puts each node after those that it reads, where a tool such as a float16 converter has not."""
    for graph in list(all_graphs(model))[::-1]:  # Moving a node copies its bodies, so they go first.
        makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
        needs = [[makers[name] for name in names_read(node) if name in makers] for node in graph.node]
        if any(max(earlier, default=-1) > index for index, earlier in enumerate(needs)):
            with suppress(CycleError):  # Whoever reads the graph reports it.
                nodes = [
                    graph.node[index] for index in TopologicalSorter(dict(enumerate(needs))).static_order()
                ]
                del graph.node[:]
                graph.node.extend(nodes)


def kind_of(domain: str, op_type: str) -> str:
    """The type of a standard node or one of ours, and `domain.type` for any other, as names may repeat."""
    return op_type if domain in ("", "ai.onnx", ops.DOMAIN) else f"{domain}.{op_type}"


def opset_of(model: onnx.ModelProto) -> int:
    """The version of the standard operators."""
    return next((opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")), 1)


def check_nodes(model: onnx.ModelProto) -> None:
    """Refuses a standard node with the wrong number of inputs, or with attributes that it cannot have."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": (opset := opset_of(model))}
    for node in with_subgraphs(model.graph.node):
        is_plain = node.op_type != "Constant" and not subgraphs(node)
        if is_plain and not node.domain and onnx.defs.has(node.op_type, opset):
            try:
                onnx.checker.check_node(node, context)
            except onnx.checker.ValidationError as error:
                raise OrtopsError(f"node '{node.name or ''.join(node.output[:1])}': {error}") from None

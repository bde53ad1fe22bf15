"""Small helpers for a model's protobuf."""

from collections.abc import Iterable, Iterator

import onnx


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node, those in subgraphs and in the model's functions included."""
    yield from _with_subgraphs(model.graph.node)
    for function in model.functions:
        yield from _with_subgraphs(function.node)


def _with_subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _with_subgraphs(attribute.g.node)


def parse_nodes(text: str) -> list[onnx.NodeProto]:
    """The nodes of a graph's body, written in ONNX's text format."""
    return list(onnx.parser.parse_graph(f"part () => () {{ {text} }}").node)

"""Going into the branches and bodies of onnx-ir's nodes, and out again."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir

_OWNER = "ortops.owner"


def bodies(node: ir.Node) -> list[ir.Graph]:
    return [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]


def with_bodies(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """Each node, followed by all nodes inside it. Unlike onnx-ir's iterator it takes any nodes."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from with_bodies(body)


def note_bodies(node: ir.Node) -> None:
    """onnx-ir keeps no way from a graph to the node that holds it."""
    for body in bodies(node):
        body.meta[_OWNER] = node


def owner(graph: ir.Graph) -> ir.Node | None:
    """The If or the loop of which `graph` is a body."""
    return graph.meta.get(_OWNER)

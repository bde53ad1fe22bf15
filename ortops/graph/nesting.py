"""Limits on nesting. A few kilobytes of functions that call each other can stand for billions of nodes."""

from collections.abc import Iterable

import onnx

from ortops.errors import OrtopsError
from ortops.graph.protos import subgraphs

# Protobuf itself reads little more than this many subgraphs inside each other.
MAX_DEPTH = 30
MAX_NODES_FROM_CALLS = 1_000_000
TOO_DEEP = f"its subgraphs and function calls are nested more than {MAX_DEPTH} deep"


def check_nesting(model: onnx.ModelProto) -> None:
    """Takes time in proportion to the file, however much that stands for."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    measured: dict[tuple[str, str, str], tuple[int, int]] = {}

    def measure(nodes: Iterable[onnx.NodeProto], depth: int) -> tuple[int, int]:
        """How many levels lie below these nodes, and how many nodes their calls add."""
        if depth > MAX_DEPTH:
            raise OrtopsError(TOO_DEEP)
        inner = []
        for node in nodes:
            inner += [measure(graph.node, depth + 1) for graph in subgraphs(node)]
            if functions and (key := (node.domain, node.op_type, node.overload)) in functions:
                if key not in measured:
                    levels, added = measure(functions[key].node, depth + 1)
                    measured[key] = levels, added + len(functions[key].node)
                inner.append(measured[key])
        return max((levels + 1 for levels, _ in inner), default=0), sum(added for _, added in inner)

    levels, added = measure(model.graph.node, 0)
    if levels > MAX_DEPTH:
        raise OrtopsError(TOO_DEEP)
    if added > MAX_NODES_FROM_CALLS:
        raise OrtopsError(f"its function calls stand for more than {MAX_NODES_FROM_CALLS:,} nodes")

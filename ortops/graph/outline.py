"""A quick look at a model's protobuf: which kinds of nodes it has, and which read which."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property

import onnx

from ortops import ops
from ortops.graph.protos import kind_of, opset_of, subgraphs

# ONNX Runtime has kernels of its own in these.
_RUNTIME_DOMAINS = ("ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc")
EXTENSION_DOMAINS = ("ai.onnx.contrib", "com.microsoft.extensions")
# It also has these in the standard domain, where ONNX has no schema for them in some or all opsets.
_RUNTIME_OPERATORS = frozenset(
    """Affine Crop DynamicSlice ImageScaler MemcpyFromHost MemcpyToHost ParametricSoftplus Scale ScaledTanh
    SimplifiedLayerNormalization""".split()  # noqa: SIM905
)
_PASSING = ("Identity", "Cast", "CastLike", "Concat")


class Outline:
    def __init__(self, model: onnx.ModelProto, only_functions: bool = False) -> None:
        self.model, self.opset = model, opset_of(model)
        self.nodes: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        """By their kind."""
        self.graphs = [model.graph]
        bodies = [function.node for function in model.functions] + (
            [] if only_functions else [model.graph.node]
        )
        for body in bodies:
            self._note(body)

    def _note(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for node in nodes:
            self.nodes[kind_of(node.domain, node.op_type)].append(node)
            for graph in subgraphs(node):
                self.graphs.append(graph)
                self._note(graph.node)

    @cached_property
    def _makers(self) -> dict[str, tuple[str, onnx.NodeProto]]:
        by_kind = self.nodes.items()
        return {name: (kind, node) for kind, nodes in by_kind for node in nodes for name in node.output}

    def has(self, *kinds: str) -> bool:
        return any(map(self.nodes.get, kinds))

    def maker(self, name: str) -> str:
        """The kind of node that makes a value, seen through any that may only pass it on."""
        for _ in self._makers:  # A damaged model may have a cycle.
            kind, node = self._makers.get(name, ("", None))
            if (
                node is None
                or kind not in _PASSING
                or not node.input
                or (kind == "Concat" and node.input[1:])
            ):
                return kind
            name = node.input[0]
        return ""

    def readers(self, maker: str, *kinds: str) -> list[onnx.NodeProto]:
        """The nodes of these kinds that read the result of a node of the kind `maker`."""
        nodes = (node for kind in kinds if self.has(maker) for node in self.nodes.get(kind, ()))
        return [node for node in nodes if maker in map(self.maker, node.input)]

    def node_of(self, name: str) -> onnx.NodeProto | None:
        return self._makers.get(name, ("", None))[1]

    @cached_property
    def stored(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the initializers and constants."""
        shapes = {each.name: tuple(each.dims) for graph in self.graphs for each in graph.initializer}
        for node in self.nodes.get("Constant", ()):
            for name, each in zip(node.output, node.attribute, strict=False):
                length = len(each.ints) + len(each.floats)
                shapes[name] = (length,) if length else tuple(each.t.dims)
        return shapes

    @property
    def ours(self) -> list[onnx.NodeProto]:
        return [node for nodes in self.nodes.values() for node in nodes if node.domain == ops.DOMAIN]

    @property
    def unknown(self) -> Counter[str]:
        """How many nodes of each kind need a library that neither ONNX Runtime nor ortops brings."""
        functions = {(function.domain, function.name) for function in self.model.functions}
        firsts = {kind: nodes[0] for kind, nodes in self.nodes.items() if nodes}
        return Counter(
            {
                kind: len(self.nodes[kind])
                for kind, node in firsts.items()
                if not _is_known(node.domain, node.op_type) and (node.domain, node.op_type) not in functions
            }
        )


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in sorted(counts.items()))


@cache
def _is_known(domain: str, op_type: str) -> bool:
    if domain in ("", "ai.onnx"):
        return onnx.defs.has(op_type) or op_type in _RUNTIME_OPERATORS
    return domain in (ops.DOMAIN, *_RUNTIME_DOMAINS, *EXTENSION_DOMAINS)

"""One walk over a graph, which carries the channels-last layout from each convolution as far as it pays."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx_ir as ir

from ortops.errors import Unsupported
from ortops.graph import matching as m
from ortops.graph.editing import Edit
from ortops.optimizer.clues import CONVOLUTIONS
from ortops.optimizer.nhwc import arithmetic, movement, windows
from ortops.optimizer.nhwc.activations import Spelling, activation_ending_at
from ortops.optimizer.nhwc.branches import merge_branches
from ortops.optimizer.nhwc.maps import Kernels, Maps
from ortops.optimizer.nhwc.readers import passes_on

# It gives a node's outputs their layers or replacements, or raises NoMatch and leaves the node as it is.
Handler = Callable[[Maps, ir.Node], None]
Pattern = Spelling | movement.Permutation

_POOLS: dict[str, Handler] = {
    **dict.fromkeys(("MaxPool", "AveragePool"), windows.pool),
    **dict.fromkeys(("GlobalMaxPool", "GlobalAveragePool", "ReduceMean", "ReduceMax"), windows.global_pool),
    "MultiLevelRoiAlign": windows.roi_align,
}
# In the order in which they are tried.
_CARRIERS: list[tuple[tuple[str, ...], Handler]] = [
    (("BatchNormalization",), arithmetic.batch_normalization),
    (("Add", "Sub", "Mul", "Div"), arithmetic.affine),
    (("Add", "Sum"), merge_branches),
    (("Add", "Sum"), arithmetic.residual),
    (("Mul",), arithmetic.gate),
    ((*arithmetic.UNARY, "Cast"), arithmetic.unary),
    (arithmetic.BROADCASTING, arithmetic.broadcasting),
    (("Resize", "Upsample"), windows.resize),
    (("Concat",), movement.concat),
    (("Split",), movement.split),
    (("Slice",), movement.channel_slice),
    (("Slice",), movement.other_slice),
    (("Pad",), movement.pad),
    (("ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2"), movement.reduction),
    (("SpaceToDepth", "DepthToSpace"), movement.space_to_depth),
]
_CARRYING = frozenset(kind for kinds, _ in _CARRIERS for kind in kinds)


def propagate(g: Edit, graph: ir.Graph, kernels: Kernels) -> Counter[str]:
    """Fills `g` with the new nodes and replacements. Returns how many nodes of each kind they replace."""
    patterns = _patterns(graph)
    inner = {node for root, pattern in patterns.items() for node in pattern.nodes - {root}}
    maps, replaced = Maps(g, graph, kernels, _wanted(graph, patterns)), set[ir.Node]()
    with np.errstate(all="ignore"):
        for node in graph:
            if node not in inner and _convert(maps, node, patterns.get(node)):
                replaced |= patterns[node].nodes if node in patterns else {node}
    counts = Counter(m.kind(node) for node in replaced)
    m.expect(any(counts[kind] for kind in CONVOLUTIONS))
    for value in dict.fromkeys([*maps.layers, *maps.replacements]):
        if value.is_graph_output() or any(use.node not in replaced for use in value.uses()):
            g.replace(value, maps.plain(value))
    return counts


def _patterns(graph: ir.Graph) -> dict[ir.Node, Pattern]:
    """The steps that may take several nodes, by their last node. The longest wins."""
    finders: dict[str, Callable[[ir.Node], Pattern]] = {
        "Transpose": movement.channels_moved_last,
        "Reshape": movement.channels_shuffled,
    }
    patterns: dict[ir.Node, Pattern] = {}
    taken: set[ir.Node] = set()
    for node in reversed(graph):
        if node not in taken and (found := m.attempt(finders.get(m.kind(node), activation_ending_at), node)):
            patterns[node] = found
            taken |= found.nodes
    return patterns


def _wanted(graph: ir.Graph, patterns: dict[ir.Node, Pattern]) -> set[ir.Value]:
    """The values that lead to a node which is faster on channels-last maps, or would make them itself."""
    wanted: set[ir.Value | None] = set()
    for node in reversed(graph):
        kind, leads_on = m.kind(node), not wanted.isdisjoint(node.outputs)
        if kind in CONVOLUTIONS:
            wanted.update(node.inputs[:1])
        elif kind in ("Transpose", "Reshape") and node in patterns and (kind == "Transpose" or leads_on):
            wanted.add(patterns[node].x)
        elif _is_pooling(node) or (leads_on and (kind in _CARRYING or passes_on(node))):
            wanted.update(node.inputs)
    return {value for value in wanted if value is not None}


def _is_pooling(node: ir.Node) -> bool:
    kind = m.kind(node)
    return kind in _POOLS and (
        not kind.startswith("Reduce") or m.attempt(windows.reduced_axes, node) == [2, 3]
    )


def _convert(maps: Maps, node: ir.Node, pattern: Pattern | None) -> bool:
    if passes_on(node):
        if maps.has(x := m.operand(node)):
            maps.layers[node.outputs[0]] = maps.layers[x]
        return maps.has(x)
    maps.g.label = next((each.name for each in node.outputs if each.name), node.op_type)
    for handler in _handlers(maps, node, pattern):
        try:
            handler(maps, node)
            return True
        except (m.NoMatch, Unsupported):  # The latter if the model's opset lacks a node.
            continue
    return False


def _handlers(maps: Maps, node: ir.Node, pattern: Pattern | None) -> Iterator[Handler]:
    kind = m.kind(node)
    if isinstance(pattern, Spelling):
        yield partial(_activate, spelling=pattern)
    elif pattern is not None:
        yield partial(movement.permute if kind == "Transpose" else movement.shuffle, found=pattern)
    elif kind in CONVOLUTIONS:
        yield windows.convolution
    elif kind in ("Transpose", "Reshape"):
        yield movement.from_channels_last
    elif any(map(maps.has, node.inputs)):
        if kind == "Shape":
            yield movement.shape
        if kind in _POOLS:
            yield _POOLS[kind]
        yield from (handler for kinds, handler in _CARRIERS if kind in kinds)


def _activate(maps: Maps, node: ir.Node, spelling: Spelling) -> None:
    m.expect(maps.has(spelling.x))
    maps.extend(
        spelling.x, spelling.nodes, node.outputs[0], lambda layer: layer.with_activation(spelling.activation)
    )

"""Ending a model before its last suppression, for runtimes and programs that suppress by themselves."""

from collections import Counter
from collections.abc import Iterable

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ortops import ops
from ortops.errors import Unsupported
from ortops.graph import matching as m
from ortops.graph.constants import known
from ortops.graph.editing import Editor
from ortops.graph.values import Value
from ortops.graph.walking import with_bodies
from ortops.shapes import write_shapes

_GATHERS = ("Gather", "GatherND", "GatherElements")
_GIVE_INDICES = ("NonMaxSuppression", "GreedyNms")


def strip_suppression(model: onnx.ModelProto) -> int:
    """The outputs that follow a last suppression give way to its candidates. Returns how many there were.

    A suppression that feeds another, as that of an R-CNN's proposals does, stays.
    """
    editor = Editor(model)
    holders = [node for node in editor.graph if any(map(_is_suppression, with_bodies([node])))]
    followers = {holder: _followers(editor.graph, holder) for holder in holders}
    lasts = [holder for holder in holders if len(followers[holder].intersection(holders)) == 1]
    if not lasts:
        raise Unsupported("the model has no suppression to strip")
    gone = set().union(*(followers[holder] for holder in lasts))
    candidates = [pair for holder in lasts for pair in _candidates(holder, followers[holder], editor.graph)]
    kept = [value for value in editor.graph.outputs if value.producer() not in gone]
    editor.graph.outputs.clear()
    editor.graph.outputs.extend(kept)
    outputs: list[Value] = []
    with editor.at(lasts[-1], outputs) as g:
        outputs += [
            g.emit("Identity", [value], [value.type])[0]
            for value in (g.tensor(each) for _, each in candidates)
        ]
    RemoveUnusedNodesPass()(editor.model)
    _name(editor.graph, [name for name, _ in candidates], [value.ir_value for value in outputs])
    editor.write_back()
    write_shapes(model)
    return len(lasts)


def _is_suppression(node: ir.Node) -> bool:
    return (
        not node.op_type.endswith("GenerateProposals")
        and ops.suppression_of(node.domain, node.op_type) is not None
    )


def _followers(graph: ir.Graph, first: ir.Node) -> set[ir.Node]:
    """`first`, and the nodes of the main graph that depend on it."""
    found = {first}
    for node in graph:
        if any(value and value.producer() in found for each in with_bodies([node]) for value in each.inputs):
            found.add(node)
    return found


def _candidates(holder: ir.Node, followers: set[ir.Node], graph: ir.Graph) -> list[tuple[str, ir.Value]]:
    if m.kind(holder) not in ("Loop", "Scan") and (picked := _picked_from(holder, followers, graph)):
        return [(_role(value), value) for value in picked]
    if (suppression := ops.suppression_of(holder.domain, holder.op_type)) is None:
        name = holder.name or holder.outputs[0].name
        raise Unsupported(f"node '{name}': a suppression inside {holder.op_type} cannot be stripped")
    roles = {
        suppression.boxes: "boxes",
        suppression.scores: "scores",
        "rois_num": "rois_num",
        "groups": "labels",
    }
    given = zip(suppression.inputs, holder.inputs, strict=False)
    return [(roles[name], value) for name, value in given if name in roles and value is not None]


def _picked_from(holder: ir.Node, followers: set[ir.Node], graph: ir.Graph) -> list[ir.Value]:
    """The tensors of which a suppression of one list picks rows, as in `boxes[keep], labels[keep]`.

    Its own inputs would not do: torchvision and others shift each class's boxes to keep the classes apart.
    """
    if _is_suppression(holder):
        is_one_list = m.attempt(lambda: m.shape(m.operand(holder, 1))[:2] == (1, 1))
        if m.kind(holder) not in _GIVE_INDICES or not is_one_list:
            return []
    indices, picked = set(holder.outputs), dict[ir.Value, None]()
    for node in graph:
        if node not in followers or node is holder or indices.isdisjoint(node.inputs):
            continue
        data = node.inputs[0]
        if m.kind(node) in _GATHERS and data is not None and data.producer() not in followers:
            if known(data) is None and not data.is_initializer():
                picked[data] = None
        elif m.kind(node) not in _GATHERS or data in indices:
            indices.update(node.outputs)
    return list(picked)


def _role(value: ir.Value) -> str:
    if value.dtype is not None and value.dtype.is_integer():
        return "labels"
    sizes = m.attempt(m.shape, value) or ()
    if len(sizes) == 1 or sizes[-1:] == (1,):
        return "scores"
    return "boxes" if sizes[-1:] == (4,) else "candidates"


def _name(graph: ir.Graph, roles: list[str], outputs: Iterable[ir.Value]) -> None:
    """`boxes`, or `boxes_0` and `boxes_1` where there are several."""
    graphs = [graph, *graph.subgraphs()]
    taken = {value.name for each in graphs for value in (*each.inputs, *each.initializers.values())}
    taken |= {value.name for node in with_bodies(graph) for value in node.outputs}
    seen = Counter[str]()
    for role, value in zip(roles, outputs, strict=True):
        name = role if roles.count(role) == 1 else f"{role}_{seen[role]}"
        seen[role] += 1
        while name in taken:
            name = f"all_{name}"
        value.name = name

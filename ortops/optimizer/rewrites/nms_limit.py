"""`nms(boxes, scores)[:k]`: the search can stop after k boxes, which makes it linear in the candidates."""

import math

import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value
from ortops.graph.walking import owner


@rewrite("NMS of which only the first rows are used -> NMS that stops there", "GreedyNms")
def nms_limit(node: ir.Node, edit: Edit) -> Value:
    given = m.optional(node, 2)
    needed = _rows_needed(node.outputs[0], 2)
    m.expect(0 < needed < (math.inf if given is None else m.scalar(given)))
    return edit.copy(node, [*node.inputs[:2], [int(needed)], *node.inputs[3:]])[0]


def _rows_needed(value: ir.Value, rank: int) -> float:
    """How many of the first rows can affect the model's results."""
    counts = [m.attempt(_rows_read, node, index, rank) for node, index in value.uses()]
    if value.is_graph_output():
        counts += _rows_needed_outside(value, rank)
    return max((math.inf if count is None else count for count in counts), default=0)


def _rows_needed_outside(value: ir.Value, rank: int) -> list[float | None]:
    branch = value.graph
    node = branch and owner(branch)
    if not isinstance(node, ir.Node) or branch is None or m.kind(node) != "If":
        return [None]
    places = [index for index, output in enumerate(branch.outputs) if output is value]
    return [_rows_needed(node.outputs[index], rank) for index in places]


def _rows_read(node: ir.Node, index: int, rank: int) -> float:
    """`rank` is that of the input, which shape inference loses where two branches join."""
    result = node.outputs[0]
    match m.kind(node), index:
        case ("Identity" | "Cast", 0):
            return _rows_needed(result, rank)
        case "Squeeze", 0 if rank == 2 and m.setting(node, 1, "axes") in ([1], [-1]):
            return _rows_needed(result, 1)
        case "Reshape", 0 if m.setting(node, 1, "shape") == [-1]:
            m.expect(m.shape(m.operand(node))[1:] in ((), (1,)))
            return _rows_needed(result, 1)
        case "Gather", 0 if rank == 2 and m.attribute(node, "axis") in (1, -1):
            return _rows_needed(result, 1 + m.rank(m.operand(node, 1)))
        case "Gather", 1 if m.attribute(node, "axis", 0) == 0:
            return _rows_needed(result, rank + m.rank(m.operand(node)) - 1)
        case "Shape", 0 if (m.attribute(node, "start", 0), m.attribute(node, "end")) == (0, 1):
            return _count_needed(result)
        case "Slice", 0:
            along, start, end = m.cut(node)
            if along != 0:
                return _rows_needed(result, rank)
            m.expect(m.scalar(start) >= 0 and 0 <= m.scalar(end) < 2**31 - 1)
            return m.scalar(end)
    raise m.NoMatch


def _count_needed(count: ir.Value) -> float:
    """The k of `min(count, k)`, where nothing else reads the number of rows."""
    m.expect(not count.is_graph_output())
    limits = []
    for node, index in count.uses():
        if m.kind(node) in m.VIEWS and index == 0:
            limits.append(_count_needed(node.outputs[0]))
        else:
            m.expect(m.kind(node) == "Min")
            limits.append(m.with_scalar(node)[1])
    return max(limits, default=0)

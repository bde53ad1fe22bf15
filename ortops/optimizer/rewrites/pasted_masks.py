"""torchvision's loop that resizes each mask to its box and pastes it into an image of zeros.

Stretching a mask over its box is linear along each axis, so two matrix products paste all masks at once.
"""

from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.constants import known
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value

# What a value is computed from: a number, a value, or a tuple of a node's kind and its operands.
Term: TypeAlias = Any


@rewrite("loop that pastes masks -> two matrix products", "Loop")
def pasted_masks(node: ir.Node, edit: Edit) -> Value:
    body = m.attribute(node, "body")
    m.expect(len(body.inputs) == 3 and len(body.outputs) == 2 and edit.opset >= 11)
    (step, _, earlier), (goes_on, pasted) = body.inputs, map(m.origin, body.outputs)
    m.expect(m.scalar(goes_on) and m.scalar(m.operand(node, 1)) and m.size(m.operand(node, 2), 0) == 0)
    joined = m.producer(pasted, "Concat")
    m.expect(m.attribute(joined, "axis") == 0 and len(joined.inputs) == 2 and m.operand(joined) is earlier)
    canvas = m.before_views(m.operand(joined, 1))
    m.expect(m.shape(m.operand(joined, 1), 3)[0] == 1 and m.rank(canvas) == 2)

    columns, width = _cut_to(canvas, 1)
    _, rows, _ = _strips(columns, 1)
    rows, height = _cut_to(rows, 0)
    _, window, _ = _strips(rows, 0)
    resize = _maker(window, "Resize")
    _expect_bilinear(resize)
    mask = m.source(_maker(resize.inputs[0], "Gather"), 0, "Gather")
    box = _maker(m.operand(m.source(resize, 3, "Concat"), 1), "Gather")
    box = m.source(box, 0, "Gather")
    masks, boxes = m.operand(mask), m.operand(box)
    m.expect(masks.graph is not body and boxes.graph is not body and masks.dtype == ir.DataType.FLOAT)
    m.expect(boxes.dtype == ir.DataType.INT64 and m.shape(boxes, 2)[1] == 4 and m.rank(masks) == 4)
    sides = [_term(side, body) for side in (height, width)]
    m.expect(all(isinstance(side, int | ir.Value) for side in sides))
    m.expect(_term(canvas, body) == _pasting(masks, boxes, step, *sides))
    measure = m.source(m.source(node, 0, "Gather"), 0, "Shape")
    m.expect(m.operand(measure) is masks and not measure.attributes)
    m.expect(m.scalar(m.operand(m.source(node, 0, "Gather"), 1)) == 0)

    planes, corners = edit.take(edit.tensor(masks), 0, 1), edit.tensor(boxes)
    down, across = (
        _stretching(edit, corners, 1 - axis, edit.size(planes, 1 + axis), edit.scalar(sides[axis]))
        for axis in (0, 1)
    )
    return edit.op("MatMul", edit.op("MatMul", edit.transpose(down, (0, 2, 1)), planes), across)


def _stretching(g: Edit, boxes: Value, column: int, cells: Value, pixels: Value) -> Value:
    """[boxes, cells, pixels]: the weights of bilinear resizing onto each box's extent, and 0 beyond it."""
    first, last = (g.cast(g.take(boxes, [index], 1), np.float32) for index in (column, column + 2))
    offsets, lengths, count = (
        g.arange(pixels, np.float32) - first,
        last - first + 1,
        g.cast(cells, np.float32),
    )
    sources = g.op(
        "Min", g.clip((offsets + 0.5) * count / g.clip(lengths, 1, None) - 0.5, 0, None), count - 1
    )
    sources = g.where((offsets > -1) & (offsets < lengths), sources, -1)
    distances = g.op("Abs", g.unsqueeze(sources, [1]) - g.unsqueeze(g.arange(cells, np.float32), [1]))
    return g.op("Relu", 1 - distances)


def _pasting(masks: ir.Value, boxes: ir.Value, step: ir.Value, height: Term, width: Term) -> Term:
    """The term of one pass of the loop."""
    x1, y1, x2, y2 = (("Gather", ("Gather", boxes, step), corner) for corner in range(4))
    sizes = [("ReduceMax", ("Add", ("Sub", last, first), 1), 1) for first, last in ((y1, y2), (x1, x2))]
    image: Term = ("Resize", ("Gather", ("Gather", masks, step), 0), *sizes)
    extents = [
        (("ReduceMax", first, 0), ("ReduceMin", ("Add", last, 1), side), first, side)
        for first, last, side in ((y1, y2, height), (x1, x2, width))
    ]
    for axis, (start, end, first, _) in enumerate(extents):
        image = ("Slice", axis, image, ("Sub", start, first), ("Sub", end, first))
    for axis, (start, end, _, side) in enumerate(extents):
        image = ("Slice", axis, ("Pad", axis, image, start, ("Sub", side, end)), 0, side)
    return image


def _term(value: ir.Value, body: ir.Graph) -> Term:
    """It leaves out the nodes that change no element."""
    value = m.origin(value)
    if (number := known(value)) is not None and number.size == 1 and number.dtype.kind == "i":
        return number.item()
    node = value.producer()
    if node is None or node.graph is not body:
        return value
    match kind := m.kind(node):
        case "Unsqueeze" | "Squeeze" | "Reshape" | "Expand":
            m.expect(_long_sizes(value) == _long_sizes(m.operand(node)))
            return _term(m.operand(node), body)
        case "Gather" if m.made_by(m.operand(node), "Resize") or m.shape(m.operand(node))[:1] == (1,):
            m.expect(m.attribute(node, "axis", 0) == 0 and m.scalar(m.operand(node, 1)) == 0)
            inner = _term(m.operand(node), body)
            return inner if isinstance(inner, tuple) and inner[0] == "Resize" else (kind, inner, 0)
        case "Gather" | "Add" | "Sub" if m.attribute(node, "axis", 0) == 0:
            return kind, *(_term(each, body) for each in m.operands(node))
        case "ReduceMax" | "ReduceMin":
            return kind, *(_term(each, body) for each in m.parts(m.operand(node), 0))
        case "Resize":
            _, sizes = m.operands(m.source(node, 3, "Concat"))
            return kind, _term(m.operand(node), body), *(_term(each, body) for each in m.parts(sizes, 0))
        case "Slice" if _is_whole(node):
            return _term(m.operand(node), body)
        case "Slice":
            axis, start, end = m.cut(node)
            return kind, axis, *(_term(each, body) for each in (m.operand(node), start, end))
        case "Concat":
            before, middle, after = _strips(value, axis := m.axis(node, value))
            return "Pad", axis, *(_term(each, body) for each in (middle, before, after))
    raise m.NoMatch


def _long_sizes(value: ir.Value) -> list[m.Size]:
    return [size for size in m.shape(value) if size != 1]


def _is_whole(node: ir.Node) -> bool:
    _, start, end = m.cut(node)
    return m.attempt(lambda: m.scalar(start) == 0 and m.scalar(end) >= 2**31 - 1) is True


def _cut_to(value: ir.Value, axis: int) -> tuple[ir.Value, ir.Value]:
    """The tensor that slices make `value` of, and where they end along `axis`."""
    ends = []
    while m.made_by(value, "Slice"):
        node = m.producer(value, "Slice")
        ends += [] if _is_whole(node) else [m.cut(node)]
        value = m.operand(node)
    m.expect(len(ends) == 1 and ends[0][0] == axis)
    return value, ends[0][2]


def _strips(value: ir.Value, axis: int) -> tuple[ir.Value, ir.Value, ir.Value]:
    """For a tensor between zeros: how many come before it, the tensor, and how many after it."""
    parts = m.parts(value, axis)
    m.expect(len(parts) == 3)
    zeros = [m.producer(part, "ConstantOfShape") for part in parts[::2]]
    m.expect(
        not any("value" in each.attributes and m.attribute(each, "value").numpy().any() for each in zeros)
    )
    sizes = [m.parts(m.operand(each), 0) for each in zeros]
    m.expect(all(len(each) == 2 for each in sizes))
    return sizes[0][axis], parts[1], sizes[1][axis]


def _maker(value: ir.Value | None, kind: str) -> ir.Node:
    """The nearest node of a kind on the way back along first inputs."""
    while value is not None and (node := value.producer()) is not None:
        if m.kind(node) == kind:
            return node
        value = m.optional(node, 0)
    raise m.NoMatch


def _expect_bilinear(resize: ir.Node) -> None:
    m.expect(m.attribute(resize, "mode") == "linear" and not m.attribute(resize, "antialias"))
    m.expect(m.attribute(resize, "coordinate_transformation_mode", "half_pixel") == "half_pixel")
    m.expect("axes" not in resize.attributes and m.shape(m.operand(resize), 4)[:2] == (1, 1))
    m.expect(m.attribute(resize, "keep_aspect_ratio_policy", "stretch") == "stretch")

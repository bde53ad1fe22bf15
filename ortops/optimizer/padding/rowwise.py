"""Nodes that treat each row alone, so that what the padding holds cannot reach a real row."""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.optimizer.nhwc.arithmetic import BROADCASTING, UNARY
from ortops.optimizer.padding import counting
from ortops.optimizer.padding.counting import Handler
from ortops.optimizer.padding.rows import Count, Form, Padded, Tensors, row_axis, with_rows
from ortops.optimizer.rows import columns

_ELEMENTWISE = (
    *UNARY,
    *BROADCASTING,
    *"And Cast Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Mod Not Or Where Xor".split(),  # noqa: SIM905
)
_LAYERS = """AveragePool BatchNormalization Conv ConvTranspose GlobalAveragePool GlobalMaxPool
    GroupNormalization InstanceNormalization MaxPool""".split()  # noqa: SIM905
_REDUCTIONS = ("ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum", "ReduceProd", "ReduceL2")
_MOST_ROWS_IN_A_LAYER = 4096


def _elementwise(t: Tensors, node: ir.Node) -> list[Padded]:
    x = t.padded(next(filter(t.is_padded, node.inputs)))
    if node.op_type in ("Div", "Mod", "Pow") and x.tensor.dtype.kind != "f":
        t.plain(node.inputs[1])  # Padding could divide by zero.
    axis = x.axis - x.tensor.rank
    inputs = [counting.operand_beside(t, each, Count(x.rows), axis) if each else None for each in node.inputs]
    return t.again(node, inputs, x.rows)


def _unchanged(t: Tensors, node: ir.Node) -> list[Padded]:
    x = t.padded(node.inputs[0])
    if node.op_type == "Expand":
        measure = m.source(node, 1, "Shape")
        measured = t.padded(measure.inputs[0])
        m.expect(measured.rows is x.rows and measured.tensor.rank == x.tensor.rank == 1)
    elif node.op_type == "Max":
        m.expect(len(node.inputs) == 1)
    else:
        m.expect(m.origin(node.outputs[0]) is not node.outputs[0])
    return [x]


def _view(t: Tensors, node: ir.Node) -> list[Padded]:
    """The rows stay whole, or each becomes several."""
    x, y = t.padded(node.inputs[0]), node.outputs[0]
    m.expect(" " not in (node.name or ""))  # An exported check, whose name is its message.
    axis, old, new = row_axis(y, x.rows), x.tensor.shape, m.shape(y)
    m.expect(math.prod(map(m.fixed, old[: x.axis])) == math.prod(new[:axis]))
    times, rest = divmod(math.prod(map(m.fixed, old[x.axis + 1 :])), math.prod(new[axis + 1 :]))
    m.expect(not rest and (x.places_in is None or times == math.prod(new[axis + 1 :]) == 1))
    rows, sizes = t.repeated(x.rows, times), [-1 if index == axis else size for index, size in enumerate(new)]
    tensor = with_rows(t.g.op("Reshape", x.tensor, sizes, shape=[None] * len(new)), axis, rows)
    return [replace(x, tensor=tensor, axis=axis, rows=rows)]


def _moved(t: Tensors, node: ir.Node, x: Padded) -> list[Padded]:
    """For a node that only picks or moves elements within each row."""
    results = t.again(node, [x.tensor, *t.plain_inputs(node, 1)], x.rows)
    if x.places_in is not None and 3 in x.tensor.shape[1:]:  # Of (image, class, box), the last is the place.
        m.expect(node.op_type in ("Gather", "Slice") and columns(node.outputs[0])[1] == [2])
    return [replace(x, tensor=each.tensor, axis=each.axis) for each in results]


def _transpose(t: Tensors, node: ir.Node) -> list[Padded]:
    return _moved(t, node, t.padded(node.inputs[0]))


def _part_of_each_row(t: Tensors, node: ir.Node) -> list[Padded]:
    x = t.padded(node.inputs[0])
    if node.op_type == "Slice":
        axes = m.setting(node, 3, "axes") or range(m.fixed(m.size(m.operand(node, 1), 0)))
    else:
        axes = [m.attribute(node, "axis", 0)]
    m.expect(x.axis not in [axis % x.tensor.rank for axis in axes])
    return _moved(t, node, x)


def _side_by_side(t: Tensors, node: ir.Node) -> list[Padded]:
    parts = [t.padded(each) for each in node.inputs]
    first = parts[0]
    m.expect(all(x.rows is first.rows and x.axis == first.axis and x.is_plain for x in parts))
    m.expect(m.attribute(node, "axis") % first.tensor.rank != first.axis)
    return t.again(node, [x.tensor for x in parts], first.rows)


def _within_each_row(t: Tensors, node: ir.Node) -> list[Padded]:
    x = t.padded(node.inputs[0])
    if node.op_type in _REDUCTIONS:
        axes = m.setting(node, 1, "axes") or range(x.tensor.rank)
    elif node.op_type == "LayerNormalization" or (node.op_type == "Softmax" and m.opset(node) < 13):
        first = m.attribute(node, "axis", 1 if node.op_type == "Softmax" else -1)
        axes = range(first % x.tensor.rank, x.tensor.rank)
    else:
        axes = [m.attribute(node, "axis", 0 if node.op_type == "ArgMax" else -1)]
    m.expect(x.is_plain and x.axis not in [axis % x.tensor.rank for axis in axes])
    return t.again(node, [x.tensor, *t.plain_inputs(node, 1)], x.rows)


def _greatest_of_all(t: Tensors, node: ir.Node) -> list[Form]:
    x = t.padded(node.inputs[0])
    m.expect(not m.setting(node, 1, "axes") and not m.attribute(node, "noop_with_empty_axes"))
    m.expect(x.tensor.dtype.kind == "f")
    return list(t.g.copy(node, [x.filled(-np.inf), *t.plain_inputs(node, 1)]))


def _first_axis(t: Tensors, value: ir.Value | None) -> Padded:
    x = t.padded(value)
    m.expect(x.axis == 0 and x.tensor.rank > 1 and (x.rows.most or math.inf) <= _MOST_ROWS_IN_A_LAYER)
    return x


def _layer(t: Tensors, node: ir.Node) -> list[Padded]:
    x, others = _first_axis(t, node.inputs[0]), t.plain_inputs(node, 1)
    m.expect(len(node.outputs) == 1 and not m.attribute(node, "transA"))
    m.expect(not m.attribute(node, "training_mode"))
    if node.op_type == "MatMul":
        m.expect(m.rank(m.operand(node, 1)) <= 2)
    elif node.op_type == "Gemm" and m.optional(node, 2):
        counting.operand_beside(t, node.inputs[2], Count(x.rows), -2)
    return t.again(node, [x.tensor, *others], x.rows)


def _roi_align(t: Tensors, node: ir.Node) -> list[Padded]:
    rois = _first_axis(t, node.inputs[0])
    counts = t.rows_per_image(node.inputs[1], rois.rows) if m.optional(node, 1) else None
    counts = counts if counts is not None and counts.count != 1 else None  # One image needs none.
    return t.again(node, [rois.filled(0), counts, *t.plain_inputs(node, 2)], rois.rows)


HANDLERS: dict[str, list[Handler]] = {
    **{kind: [_elementwise] for kind in _ELEMENTWISE},
    **{kind: [_view] for kind in m.VIEWS},
    **{kind: [_part_of_each_row] for kind in ("Gather", "Slice", "Split")},
    **{k: [_within_each_row] for k in (*_REDUCTIONS, "ArgMax", "LayerNormalization", "Softmax", "TopK")},
    **{kind: [_layer] for kind in (*_LAYERS, "Gemm", "MatMul")},
    "Identity": [_unchanged],
    "Cast": [_unchanged, _elementwise],
    "Concat": [_unchanged, _side_by_side],
    "Max": [_unchanged, _elementwise],
    "Expand": [_unchanged, counting.broadcast_to_rows],
    "MultiLevelRoiAlign": [_roi_align],
    "ReduceMax": [_within_each_row, _greatest_of_all],
    "Shape": [counting.shape],
    "Transpose": [_transpose],
}

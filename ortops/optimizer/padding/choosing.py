"""Nodes that choose rows, or join lists of them."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops import ops
from ortops.graph import matching as m
from ortops.graph.constants import known
from ortops.graph.values import Value
from ortops.optimizer.padding.counting import Handler
from ortops.optimizer.padding.rows import Count, Counts, Form, Padded, Rows, Tensors, bound_of, row_axis
from ortops.optimizer.rewrites.flat_gather import gathered

_MOST_KEPT = 2**15
_NO_END = 2**31 - 1


def _non_zero(t: Tensors, node: ir.Node) -> list[Padded]:
    """Lists every place, and marks as padding those that the mask leaves out."""
    g, mask = t.g, m.operand(node)
    m.expect(mask.dtype == ir.DataType.BOOL)
    parent = t.padded(mask).rows if t.is_padded(mask) else None
    tensor = t.padded(mask).tensor if parent else t.plain(mask)
    m.expect(m.rank(mask) == 1 or (m.rank(mask) == 2 and parent is None))
    passed = m.attempt(_above_a_threshold, mask)

    def make() -> Rows:
        if parent:
            return Rows(g, tensor & parent.is_real, parent.most, parent=parent, passed=passed)
        return Rows(g, g.reshape(tensor, [-1]), tensor.count, passed=passed)

    rows = t.rows(mask, make)
    places = g.arange(g.size(rows.is_real, 0))
    if tensor.rank == 1:
        return [Padded(g.unsqueeze(places, [0]), 1, rows, parent, is_every_place=True)]
    width = m.fixed(tensor.shape[1])
    m.expect(width > 0)
    return [Padded(g.stack([places / width, g.op("Mod", places, width)], 0), 1, rows)]


def _above_a_threshold(mask: ir.Value) -> ir.Value:
    scores, threshold = m.with_scalar(m.producer(mask, "Greater", "GreaterOrEqual"))
    m.expect(threshold > -np.inf)
    return scores


def _taken(t: Tensors, node: ir.Node) -> list[Padded]:
    """`data[indices]`, with a row for each row of the indices."""
    g, data, index = t.g, m.operand(node), t.padded(node.inputs[1])
    source = t.padded(data) if t.is_padded(data) else None
    tensor, places = source.tensor if source else t.plain(data), index.tensor
    m.expect(tensor.type.has_rank and index.axis == 0 and not m.attribute(node, "batch_dims"))
    m.expect(places.rank == (1 if node.op_type == "Gather" else 2))
    axis, columns = (m.axis(node, data), 1) if places.rank == 1 else (0, m.fixed(places.shape[1]))
    points_at_source = index.places_in is (source and source.rows) and (columns == 1 or not source)
    m.expect(points_at_source or (index.is_plain and (source is None or source.rows.real_first)))
    m.expect(row_axis(node.outputs[0], index.rows) == axis and (source is None or source.axis == axis))

    is_filter = index.is_every_place and points_at_source and columns == 1
    if is_filter and (source or tensor.shape[axis] == index.rows.is_real.shape[0]):
        result = tensor
    elif source and source.is_every_place and points_at_source and tensor.rank == 1:
        result = g.reshape(places, [-1])
    else:
        places = places if index.is_in_range and points_at_source and source else index.filled(0)
        length = source.rows.count if source and not points_at_source else None
        if node.op_type == "GatherND":
            result = gathered(g, tensor, places, length)
        elif length is None:
            result = g.take(tensor, places, axis)
        else:  # A negative index counts from the last real row.
            result = g.take(tensor, g.where(places < 0, places + g.cast(length, places.dtype), places), axis)
    is_above_lowest = bool(source and source.is_above_lowest) or (is_filter and index.rows.passed is data)
    places_in = source.places_in if source else None
    return [Padded(result, axis, index.rows, places_in, is_above_lowest=is_above_lowest)]


def _first_rows(t: Tensors, node: ir.Node) -> list[Padded]:
    g, x, (axis, start, end) = t.g, t.padded(node.inputs[0]), m.cut(node)
    m.expect(axis == x.axis and m.scalar(start) == 0)
    if isinstance(t.forms.get(end), Counts):
        m.expect(t.count(end) == Count(x.rows))
        return [x]
    limit, old = m.scalar(end), x.rows
    if limit >= (old.most or _NO_END):
        return [x]
    m.expect(limit > 0 and old.real_first)

    def make() -> Rows:
        return Rows(
            g, g.slice(old.is_real, [0], [0], [limit]), limit, True, old, g.op("Min", old.count, limit)
        )

    return [replace(x, tensor=g.slice(x.tensor, [axis], [0], [limit]), rows=t.rows((old, limit), make))]


def _one_part(t: Tensors, node: ir.Node) -> list[Padded]:
    m.expect(len(node.outputs) == 1)
    return [t.padded(node.inputs[0])]


def _joined(t: Tensors, node: ir.Node) -> list[Padded]:
    g, parts, axis = t.g, [t.padded(each) for each in node.inputs], m.axis(node, node.outputs[0])
    m.expect(len(parts) > 1 and all(x.axis == axis and x.is_plain for x in parts))
    lists = tuple(x.rows for x in parts)
    most = sum(rows.most or 0 for rows in lists) if all(rows.most for rows in lists) else None
    rows = t.rows(lists, lambda: Rows(g, g.concat([rows.is_real for rows in lists], 0), most))
    [result] = t.again(node, [x.tensor for x in parts], rows)
    return [replace(result, is_above_lowest=all(x.is_above_lowest for x in parts))]


def _best(t: Tensors, node: ir.Node) -> list[Padded]:
    """`topk(scores, min(k, len(scores)))`."""
    g, x, k = t.g, t.padded(node.inputs[0]), t.count(node.inputs[1])
    m.expect(x.tensor.rank == 1 and x.is_above_lowest and k.rows is x.rows)
    m.expect(m.attribute(node, "largest", 1) and m.attribute(node, "sorted", 1))
    values, places = g.ops(
        "TopK", x.filled(-np.inf), t.counts(node.inputs[1]).tensor, results=2, shape=[None]
    )
    rows = Rows(g, values > -np.inf, k.limit or x.rows.most, True, x.rows)
    return [Padded(values, 0, rows, is_above_lowest=True), Padded(places, 0, rows, x.rows, is_in_range=True)]


def _attributes(node: ir.Node) -> dict[str, Any]:
    return {name: m.attribute(node, name) for name in node.attributes}


def _greedy_nms(t: Tensors, node: ir.Node) -> list[Padded]:
    g, names = t.g, [spec.name for spec in ops.GreedyNms.input_specs]
    given = {name: value for name, value in zip(names, node.inputs, strict=False) if value and value.name}
    images, classes = map(m.fixed, m.shape(given["scores"], 3)[:2])
    parent = t.padded(given["scores"]).rows if t.is_padded(given["scores"]) else None
    fields = {}
    for name, value in given.items():
        if parent and name in ("boxes", "scores", "groups"):
            x = t.padded(value)
            m.expect(x.rows is parent and x.is_plain and images == classes == 1)
            fields[name] = x.tensor
        else:
            fields[name] = t.plain(value)
    if parent:
        fields["scores"] = without_padding(t, t.padded(given["scores"]), "score_threshold" in given)
        fields.setdefault("score_threshold", g.constant([-np.inf], np.float32))
    boxes = fields["boxes"].shape[1]
    limit = known(given["max_output"]) if "max_output" in given else None
    most = min(
        _NO_END if limit is None else limit.item(),
        bound_of(boxes, parent.most if parent else None) or _NO_END,
    )
    m.expect(0 < images * classes * most <= _MOST_KEPT and boxes != 0)
    outputs = ["selected", "counts"]
    selected, counts = g.ours_with(ops.PaddedGreedyNms, outputs, rows=most, **fields, **_attributes(node))
    if not isinstance(boxes, int):  # Without any box there must be no row, since padding points at box 0.
        selected = g.slice(selected, [2], [0], g.shape(fields["boxes"], 1, 2))
    places = g.reshape(selected, [-1])
    is_one_list = images == classes == 1
    count = g.cast(g.reshape(counts, [1]), np.int64) if is_one_list else None
    rows = Rows(g, places > -1, images * classes * most, is_one_list, parent, count)
    lists = np.moveaxis(np.indices((images, classes, 1), np.int64)[:2], 0, -1)
    kept = g.unsqueeze(g.op("Max", selected, 0), [3])
    table = g.concat([g.expand(g.constant(lists), [1, 1, g.size(selected, 2), 2]), kept], 3)
    return [Padded(g.reshape(table, [-1, 3]), 0, rows, parent, is_in_range=True)]


def without_padding(t: Tensors, scores: Padded, has_threshold: bool) -> Value:
    """Scores of which the real ones pass a threshold of minus infinity, in their old order."""
    if not (has_threshold or scores.is_above_lowest):
        x = scores.tensor
        numbers = t.g.where(x.equals(x), t.g.clip(x, float(np.finfo(x.dtype).min), None), np.inf)
        scores = replace(scores, tensor=numbers)
    return scores.filled(-np.inf)


def _paddle_nms(t: Tensors, node: ir.Node) -> list[Form]:
    g = t.g
    operator = ops.PaddedMatrixNms if node.op_type == "MatrixNms" else ops.PaddedMultiClassNms
    most, names = m.attribute(node, "keep_top_k", -1), [spec.name for spec in operator.input_specs]
    m.expect(0 < most <= _MOST_KEPT)
    inputs = _candidates_of_rois(t, node) if m.optional(node, 2) else t.plain_inputs(node)
    fields = dict(zip(names, inputs, strict=False)) | _attributes(node)
    detections, counts, index = g.ours_with(operator, ["detections", "counts", "index"], **fields)
    return _listed(t, most, counts, detections, index, counts_at=1)


def _candidates_of_rois(t: Tensors, node: ir.Node) -> list[Value | None]:
    """The threshold is finite, so padding with a score of minus infinity is no candidate."""
    boxes, scores = t.padded(node.inputs[0]), t.padded(node.inputs[1])
    m.expect(boxes.rows is scores.rows and boxes.axis == scores.axis == 0)
    has_index = any(each.uses() or each.is_graph_output() for each in node.outputs[2:])
    m.expect(boxes.rows.real_first or not has_index)  # The index would count the padding.
    return [boxes.tensor, scores.filled(-np.inf), t.rows_per_image(node.inputs[2], boxes.rows)]


def _proposals(t: Tensors, node: ir.Node) -> list[Form]:
    operator, names = ops.PaddedGenerateProposals, [spec.name for spec in ops.GenerateProposals.input_specs]
    fields = {"post_nms_top_n": ops.GenerateProposals.post_nms_top_n} | _attributes(node)
    most = fields["post_nms_top_n"]
    # Without suppression, only the padded form would keep to the limit.
    m.expect(0 < most <= _MOST_KEPT and fields.get("nms_threshold", 1) > 0)
    fields |= dict(zip(names, t.plain_inputs(node), strict=False))
    rois, scores, counts = t.g.ours_with(operator, ["rois", "roi_scores", "rois_num"], **fields)
    return _listed(t, most, counts, rois, scores, counts_at=2)


def _listed(t: Tensors, most: int, counts: Value, *tables: Value, counts_at: int) -> list[Form]:
    """A padded operator's tables of `most` rows for each image as lists, with the counts among them."""
    g, images = t.g, bound_of(tables[0].shape[0])
    is_real = g.reshape(g.arange(most, np.int32) < g.unsqueeze(counts, [1]), [-1])
    count = g.cast(counts, np.int64) if images == 1 else None
    rows = Rows(g, is_real, images and images * most, images == 1, known_count=count)
    forms: list[Form] = [Padded(g.reshape(each, [-1, m.fixed(each.shape[2])]), 0, rows) for each in tables]
    forms.insert(counts_at, Counts(g.constant([most], np.int32), (Count(rows),)) if images == 1 else counts)
    return forms


SOURCES: dict[str, Handler] = {
    "NonZero": _non_zero,
    "GreedyNms": _greedy_nms,
    "MultiClassNms": _paddle_nms,
    "MatrixNms": _paddle_nms,
    "GenerateProposals": _proposals,
}
HANDLERS: dict[str, list[Handler]] = {
    "Gather": [_taken],
    "GatherND": [_taken],
    "Slice": [_first_rows],
    "Split": [_one_part],
    "Concat": [_joined],
    "TopK": [_best],
}

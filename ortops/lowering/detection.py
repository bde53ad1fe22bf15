"""The operators that choose among boxes."""

import math
from typing import Any, NamedTuple

import numpy as np

from ortops import ops
from ortops.graph.builder import Builder
from ortops.graph.values import Value
from ortops.lowering.base import Outputs, lowers
from ortops.lowering.ranking import Ranking, rank
from ortops.lowering.steps import (
    LOWEST,
    columns,
    extended,
    greater,
    largest,
    lesser,
    reshaped,
    running_totals,
    scattered,
    sizes,
    total,
    true_at,
)
from ortops.lowering.suppression import LEAST_IOU_THRESHOLD, NO_LIMIT, Boxes, overlaps, suppress

# How many candidates Matrix NMS compares with their betters at a time. It bounds the memory.
_ROWS_AT_A_TIME = 128


class _Candidates(NamedTuple):
    """Those of each image and class, ranked: [N, C, K]."""

    ranking: Ranking
    rows: Value
    """Each one's row of `boxes`."""
    boxes: Value
    """All boxes, [rows, 4]."""


def _candidates(g: Builder, op: Any, boxes: Value, scores: Value, rois_num: Value | None) -> _Candidates:
    classes = g.size(scores, 1)
    if rois_num is None:
        firsts = g.arange(g.size(boxes, 0)) * g.size(boxes, 1)
    else:  # Each image's rows are filled up to those of the image that has the most.
        counts = g.cast(rois_num, np.int64)
        firsts = running_totals(g, counts) - counts
        steps = g.arange(largest(g, counts, 0))
        rows = g.where(steps < g.unsqueeze(counts, [1]), g.unsqueeze(firsts, [1]) + steps, g.size(scores, 0))
        scores = g.transpose(g.take(extended(g, scores, 0, -np.inf), rows, 0), [0, 2, 1])
    labels = g.unsqueeze(g.arange(classes), [1])
    is_candidate = scores > op.score_threshold
    if op.background_label >= 0:
        is_candidate &= ~labels.equals(op.background_label)
    ranking = rank(g, scores, is_candidate, op.nms_top_k)
    rows = ranking.order + g.unsqueeze(firsts, [1, 2])
    if rois_num is not None:
        rows = rows * classes + labels
    table = extended(g, reshaped(g, boxes, g.size(boxes, 0) * g.size(boxes, 1), 4), 0)
    return _Candidates(ranking, g.where(ranking.is_candidate, rows, 0), table)


def _by_image(g: Builder, x: Value) -> Value:
    batch, classes, length = sizes(g, x)
    return reshaped(g, x, batch, classes * length)


def _detections(g: Builder, labels: Value, scores: Value, boxes: Value, rows: Value, kept: Value) -> Outputs:
    """The three outputs. `kept` is a mask whose first axis is the image."""
    leading = g.stack([g.cast(labels, np.float32), scores], 1)
    counts = g.cast(total(g, kept, range(1, kept.rank)), np.int32)
    return g.concat([leading, g.take(boxes, rows, 0)], 1), counts, g.unsqueeze(g.cast(rows, np.int32), [1])


@lowers(ops.MultiClassNms)
def _multi_class_nms(
    g: Builder, op: ops.MultiClassNms, boxes: Value, scores: Value, rois_num: Value | None
) -> Outputs:
    """It lowers to `TopK` and `NonMaxSuppression`. A slower `Loop` takes over where that would keep other
    boxes: with `normalized = 0`, with `nms_eta` below 1, and in a class that has a candidate without area.
    """
    ranking, rows, table = _candidates(g, op, boxes, scores, rois_num)
    batch, classes, length = sizes(g, rows)
    kept = suppress(
        g,
        g.take(table, reshaped(g, rows, batch * classes, length), 0),
        reshaped(g, ranking.is_candidate, batch * classes, length),
        threshold=op.nms_threshold,
        eta=op.nms_eta,
        extra=1 - op.normalized,
        limit=op.keep_top_k,
    )
    if op.keep_top_k >= 0:
        best = rank(
            g, _by_image(g, ranking.scores), reshaped(g, kept, batch, classes * length), op.keep_top_k
        )
        marks = g.full([batch, classes * length + 1], 0, np.float32)
        marks = g.op("ScatterElements", marks, best.order, g.cast(best.is_candidate, np.float32), axis=1)
        kept = g.slice(marks, [1], 0, -1) > 0
    kept = reshaped(g, kept, batch, classes, length)
    places = true_at(g, kept)
    if rois_num is not None:
        places = _in_order_of_rows(g, places, ranking.order)
    chosen_scores, chosen_rows = (g.op("GatherND", each, places) for each in (ranking.scores, rows))
    return _detections(g, g.take(places, 1, 1), chosen_scores, table, chosen_rows, kept)


def _in_order_of_rows(g: Builder, places: Value, order: Value) -> Value:
    """Sorts rows `(image, class, rank)` by putting each where its box stood before the ranking."""
    unranked = g.concat([g.slice(places, [1], 0, 2), g.unsqueeze(g.op("GatherND", order, places), [1])], 1)
    shape = [*sizes(g, order)[:2], largest(g, order, 0) + 1]
    numbers = scattered(g, shape, unranked, g.arange(g.size(places, 0)) + 1)
    return g.take(places, g.op("GatherND", numbers, true_at(g, numbers > 0)) - 1, 0)


@lowers(ops.MatrixNms)
def _matrix_nms(g: Builder, op: ops.MatrixNms, boxes: Value, scores: Value) -> Outputs:
    """It lowers to `TopK` and a `Loop` that computes the matrix of overlaps 128 rows at a time."""
    ranking, rows, table = _candidates(g, op, boxes, scores, None)
    places = true_at(g, ranking.is_candidate)
    corners = g.take(table, g.op("GatherND", rows, places), 0)
    decays = _decays(g, op, Boxes.of(g, corners, 1 - op.normalized), g.take(places, 2, 1))
    decayed = scattered(g, g.shape(rows), places, g.op("GatherND", ranking.scores, places) * decays)
    is_kept = ranking.is_candidate & (decayed > op.post_threshold)
    best = rank(g, _by_image(g, decayed), _by_image(g, is_kept), op.keep_top_k)
    listed = true_at(g, best.is_candidate)
    chosen = g.stack([g.take(listed, 0, 1), g.op("GatherND", best.order, listed)], 1)
    all_labels = g.expand(g.unsqueeze(g.arange(g.size(rows, 1)), [1]), g.shape(rows))
    labels, chosen_rows = (g.op("GatherND", _by_image(g, each), chosen) for each in (all_labels, rows))
    return _detections(
        g, labels, g.op("GatherND", best.scores, listed), table, chosen_rows, best.is_candidate
    )


def _decays(g: Builder, op: ops.MatrixNms, boxes: Boxes, ranks: Value) -> Value:
    """The factor on each score. The candidates of all classes follow each other, each with its rank."""
    count = g.size(ranks, 0)
    positions = g.arange(count)
    class_starts = positions - ranks

    def some_rows(step: Value, worst: Value, least: Value) -> list[Value]:
        start, end = step * _ROWS_AT_A_TIME, (step + 1) * _ROWS_AT_A_TIME
        first = g.take(class_starts, start, 0)

        def down(x: Value) -> Value:
            return g.unsqueeze(g.slice(x, [0], start, end), [1])

        def across(x: Value) -> Value:
            return g.slice(x, [0], first, end)

        iou, are_apart = overlaps(g, boxes.map(down), boxes.map(across), 1 - op.normalized)
        is_better = (across(positions) >= down(class_starts)) & (across(positions) < down(positions))
        # Elsewhere an IoU of 0 changes neither search, and NaN is passed over in both.
        iou = g.where(is_better & ~(are_apart | g.op("IsNaN", iou)), iou, 0)
        worst = g.op(
            "ScatterND", worst, down(positions), greater(g, g.op("ReduceMax", iou, [1], keepdims=0), 0)
        )
        if op.use_gaussian:  # The least exponent gives the least decay.
            terms = (across(worst) * across(worst) - iou * iou) * op.gaussian_sigma
            neutral = 0
        else:
            terms = (1 - g.cast(iou, np.float64)) / (1 - g.cast(across(worst), np.float64))
            terms, neutral = g.cast(terms, np.float32), 1
        found = g.op("ReduceMin", g.where(is_better & (terms < neutral), terms, neutral), [1], keepdims=0)
        return [worst, g.op("ScatterND", least, down(positions), found)]

    zeros = g.full([count], 0, np.float32)
    _, least = g.loop(some_rows, zeros, zeros, trips=(count + (_ROWS_AT_A_TIME - 1)) / _ROWS_AT_A_TIME)
    return _exp(g, least) if op.use_gaussian else least


def _exp(g: Builder, x: Value) -> Value:
    """Correctly rounded, as in the kernels, where a runtime has float64."""
    return g.cast(g.op("Exp", g.cast(x, np.float64)), np.float32)


def _nan_first(g: Builder, scores: Value) -> Value:
    """Scores in the kernels' order that are all above `LOWEST`."""
    return g.where(g.op("IsNaN", scores), np.inf, greater(g, scores, np.nextafter(np.float32(LOWEST), 0)))


@lowers(ops.LongTopK)
def _long_top_k(g: Builder, _op: ops.LongTopK, x: Value, k: Value) -> Outputs:
    """It lowers to `TopK`, which leaves the rank of a NaN to the runtime."""
    return g.ops("TopK", x, k, results=2)


@lowers(ops.GenerateProposals)
def _generate_proposals(
    g: Builder,
    op: ops.GenerateProposals,
    scores: Value,
    deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value | None,
) -> Outputs:
    """It lowers to `TopK` and `NonMaxSuppression`. With `pixel_offset`, or `nms_eta` below 1, a slower `Loop`
    suppresses, because the standard operator would keep other boxes.
    """
    batch, kinds, height, width = sizes(g, scores)
    count, extra = kinds * height * width, int(op.pixel_offset)
    scores = reshaped(g, g.transpose(scores, [0, 2, 3, 1]), batch, count)
    _, order, is_candidate = rank(g, _nan_first(g, scores), None, op.pre_nms_top_n or -1)
    rows = order + g.unsqueeze(g.arange(batch) * count, [1])
    moves = g.take(extended(g, reshaped(g, g.transpose(deltas, [0, 2, 3, 1]), batch * count, 4), 0), rows, 0)
    if variances:
        moves *= g.take(extended(g, variances, 0), order, 0)
    size = g.unsqueeze(g.take(im_shape, [1, 0], 1), [1])
    corners, is_usable = _moved(g, op, g.take(extended(g, anchors, 0), order, 0), moves, size)
    kept = is_candidate & is_usable
    if op.nms_threshold > 0:
        settings: Any = {"threshold": op.nms_threshold, "eta": op.nms_eta, "limit": op.post_nms_top_n or -1}
        kept = suppress(g, corners, kept, **settings, extra=extra, all_have_area=True)
    places = true_at(g, kept)
    roi_scores = g.take(reshaped(g, scores, batch * count, 1), g.op("GatherND", rows, places), 0)
    return g.op("GatherND", corners, places), roi_scores, g.cast(total(g, kept, [1]), np.int32)


def _halves(g: Builder, boxes: Value) -> tuple[Value, Value]:
    return g.slice(boxes, [2], 0, 2), g.slice(boxes, [2], 2, 4)


def _both(g: Builder, holds: Value) -> Value:
    along_x, along_y = columns(g, holds, 2)
    return along_x & along_y


def _moved(
    g: Builder, op: ops.GenerateProposals, anchors: Value, moves: Value, size: Value
) -> tuple[Value, Value]:
    """The moved anchors, and which of them are usable in an image of this width and height."""
    extra = int(op.pixel_offset)
    (start, end), (shift, growth) = _halves(g, anchors), _halves(g, moves)
    sides, most = end - start + extra, math.log(1000 / 16)
    centres = shift * sides + (start + sides * 0.5)
    halves = _exp(g, g.where(growth > most, most, growth)) * sides * 0.5
    start, end = centres - halves, centres + halves - extra
    has_nan = g.op("IsNaN", start) | g.op("IsNaN", end)
    start, end = (greater(g, lesser(g, each, size - extra), 0) for each in (start, end))
    sides = end - start + extra
    is_usable = (sides >= max(op.min_size, 1)) & ~has_nan
    if extra:
        is_usable &= start + sides * 0.5 <= size
    return g.concat([start, end], 2), _both(g, is_usable)


@lowers(ops.GreedyNms)
def _greedy_nms(
    g: Builder,
    op: ops.GreedyNms,
    boxes: Value,
    scores: Value,
    max_output: Value | None,
    iou_threshold: Value | None,
    score_threshold: Value | None,
    groups: Value | None,
) -> Outputs:
    """It lowers to `NonMaxSuppression`. With `groups`, each group is a class of its own, which takes memory
    for groups × boxes scores. Boxes are not shifted apart, because that rounds their corners.
    """
    if boxes.shape[2] != 4:  # OpenVINO must see that it is.
        boxes = g.take(boxes, [0, 1, 2, 3], 2)
    if op.box_format == "ordered":
        start, end = _halves(g, boxes)
        boxes = g.where(g.unsqueeze(_both(g, start < end), [2]), boxes, 0)
    if score_threshold is None:
        scores = _nan_first(g, scores)
    limit = g.reshape(max_output or g.scalar(NO_LIMIT), [1])
    allowed = greater(g, g.reshape(iou_threshold or g.scalar(0, np.float32), [1]), LEAST_IOU_THRESHOLD)
    least = g.reshape(score_threshold or g.scalar(LOWEST, np.float32), [1])

    def select(boxes: Value, scores: Value, allowed: Any) -> Value:
        centred = int(op.box_format == "center") or None
        operands = boxes, scores, limit, allowed, least
        return g.op("NonMaxSuppression", *operands, center_point_box=centred, shape=[None, 3])

    if groups is None:
        return [select(boxes, scores, allowed)]
    batch, classes, count = sizes(g, scores)
    numbers = _numbered(g, groups)
    group_count = largest(g, numbers, 0) + 1
    is_member = g.unsqueeze(numbers, [1, 2]).equals(g.unsqueeze(g.arange(group_count), [1]))
    by_group = g.where(is_member, g.unsqueeze(scores, [2]), -np.inf)
    by_group = reshaped(g, by_group, batch, classes * group_count, count)
    selected = select(boxes, by_group, allowed) / g.vector([1, group_count, 1])
    # Among boxes without area nothing is suppressed, so this only merges the groups and applies the limit.
    survivors = g.where(scattered(g, g.shape(scores), selected) > 0, scores, -np.inf)
    return [select(g.full(g.shape(boxes), 0, np.float32), survivors, g.constant([0.5], np.float32))]


def _numbered(g: Builder, groups: Value) -> Value:
    """Numbers the distinct values from 0. TensorRT has no `Unique`."""
    values = extended(g, g.op("Reshape", groups, [-1]), 0)

    def number_one(number: Value, numbers: Value) -> list[Value]:
        value = g.take(values, g.op("ArgMin", numbers, keepdims=0), 0)
        numbers = g.where(values.equals(value), g.cast(number, np.float32), numbers)
        return [g.op("ReduceMin", numbers, keepdims=0) < 0, numbers]

    [numbers] = g.loop(number_one, g.full(g.shape(values), -1, np.float32), condition=g.scalar(True, bool))
    return reshaped(g, g.cast(g.slice(numbers, [0], 0, -1), np.int64), *sizes(g, groups))

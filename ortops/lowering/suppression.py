"""Paddle's overlap, and its greedy suppression on many ranked lists at once."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ortops.graph.builder import Builder
from ortops.graph.values import Value
from ortops.lowering.steps import columns, greater, largest, lesser, scattered, sizes

NO_LIMIT = 2**31 - 1
# OpenVINO also suppresses at an IoU equal to the threshold, so a threshold of 0 would leave one box.
LEAST_IOU_THRESHOLD = 1e-30
_LARGEST_AREA = 1e38  # The sum of two is finite.


class Boxes(NamedTuple):
    """Each coordinate as a tensor of its own."""

    x1: Value
    y1: Value
    x2: Value
    y2: Value
    area: Value

    @classmethod
    def of(cls, g: Builder, corners: Value, extra: int) -> Self:
        """`extra` is 1 where a side includes its last pixel."""
        x1, y1, x2, y2 = columns(g, corners, 4)
        area = _side(x1, x2, extra) * _side(y1, y2, extra)
        is_inverted = ((x2 < x1) | (y2 < y1)) & ~g.op("IsNaN", area)
        return cls(x1, y1, x2, y2, g.where(is_inverted, 0, area))

    def map(self, change: Callable[[Value], Value]) -> Self:
        return type(self)(*map(change, self))


def _side(start: Value, end: Value, extra: int) -> Value:
    return end - start + extra if extra else end - start


def overlaps(g: Builder, a: Boxes, b: Boxes, extra: int) -> tuple[Value, Value]:
    """The IoU of boxes that broadcast, and where they lie apart: there it counts as 0."""
    width = _side(greater(g, a.x1, b.x1), lesser(g, a.x2, b.x2), extra)
    shared = width * _side(greater(g, a.y1, b.y1), lesser(g, a.y2, b.y2), extra)
    are_apart = (b.x1 > a.x2) | (b.x2 < a.x1) | (b.y1 > a.y2) | (b.y2 < a.y1)
    return shared / (a.area + b.area - shared), are_apart


def suppress(
    g: Builder,
    corners: Value,
    is_candidate: Value,
    *,
    threshold: float,
    eta: float,
    extra: int,
    limit: int,
    all_have_area: bool = False,
) -> Value:
    """Which of the ranked boxes [lists, K, 4] are kept: at most `limit` of each list, unless it is negative.

    `NonMaxSuppression` agrees with Paddle if the threshold is fixed, sides exclude their last pixel and all
    boxes have an area. Any other list is suppressed in a loop.
    """
    length = g.size(corners, 1)
    # Distinct and positive for candidates, so that no runtime has ties to break.
    priority = g.cast(is_candidate, np.float32) * g.cast(length - g.arange(length), np.float32)
    boxes, eta = Boxes.of(g, corners, extra), eta if eta < 1 and threshold > 0.5 else 1
    limit = NO_LIMIT if limit < 0 else min(limit, NO_LIMIT)
    if extra or eta < 1 or threshold >= 1:
        return _suppress_in_loop(g, boxes, priority, threshold, eta, extra, limit)
    allowed = max(threshold, LEAST_IOU_THRESHOLD)
    settings = g.vector([limit]), g.constant([allowed], np.float32), g.constant([0.5], np.float32)
    scores = g.unsqueeze(priority, [1])
    selected = g.op("NonMaxSuppression", corners, scores, *settings, shape=[None, 3])
    kept = g.squeeze(scattered(g, g.shape(scores), selected), [1]) > 0
    if all_have_area:
        return kept
    is_unusual = is_candidate & ~((boxes.area > 0) & (boxes.area < _LARGEST_AREA))
    needs_loop = g.op("ReduceMax", g.cast(is_unusual, np.float32), [1])
    return (kept & (needs_loop < 1)) | _suppress_in_loop(
        g, boxes, priority * needs_loop, threshold, 1, 0, limit
    )


def _suppress_in_loop(
    g: Builder, boxes: Boxes, priority: Value, threshold: float, eta: float, extra: int, limit: int
) -> Value:
    """Each pass keeps the best box that is left in each list, and takes the priority of its rivals to 0."""
    lists, length = sizes(g, priority)

    def keep_best(_: Value, priority: Value, kept: Value, *adaptive: Value) -> list[Value]:
        best = greater(g, g.op("ReduceMax", priority, [1]), 0.5)  # Of an exhausted list, no box has this.
        is_best, place = priority.equals(best), length - g.cast(g.op("Ceil", best), np.int64)
        chosen = boxes.map(lambda each: g.op("GatherElements", each, place, axis=1))
        iou, are_apart = overlaps(g, chosen, boxes, extra)
        if adaptive:  # A tighter threshold also applies to the overlaps with boxes that were kept before.
            allowed, worst = adaptive
            allowed = g.where(allowed > 0.5, allowed * eta, allowed)
            worst = greater(g, worst, g.where(are_apart, 0, iou))
            survives, adaptive = (are_apart | (iou <= allowed)) & (worst <= allowed), (allowed, worst)
        else:
            survives = are_apart | (iou <= threshold)
        priority = priority * g.cast(survives & ~is_best, np.float32)
        return [largest(g, g.op("ReduceMax", priority, [1]), 0) > 0, priority, kept | is_best, *adaptive]

    adaptive = [g.scalar(threshold, np.float32), g.full([lists, length], 0, np.float32)] if eta < 1 else []
    start = priority, priority < 0, *adaptive
    return g.loop(keep_best, *start, trips=limit, condition=largest(g, priority, 0) > 0)[1]

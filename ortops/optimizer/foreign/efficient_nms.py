"""TensorRT's EfficientNMS plugin."""

import numpy as np

from ortops import ops
from ortops.graph.editing import Edit
from ortops.graph.values import Value
from ortops.optimizer.foreign.padding import padded_positions, take_or
from ortops.optimizer.foreign.reading import (
    as_declared,
    as_float32,
    float_type,
    require,
    require_rows,
    translation,
)

# The plugin looks at this many of an image's best scores, on all but the smallest GPUs.
_MOST_CANDIDATES = 5000
_CORNERS, _CENTRE_AND_SIZE = 0, 1


@translation("EfficientNMS_TRT", "GreedyNms", outputs=range(4, 5))
def efficient_nms(
    g: Edit,
    boxes: Value,
    scores: Value,
    anchors: Value | None = None,
    /,
    *,
    score_threshold: float = 0.5,
    iou_threshold: float = 0.5,
    max_output_boxes: int = 100,
    background_class: int = -1,
    score_activation: int = 0,
    box_coding: int = _CORNERS,
    class_agnostic: int = 0,
) -> list[Value]:
    """Gives each image's number of detections, and their corners, scores and classes by falling score."""
    require(score_threshold >= 0, f"score_threshold={score_threshold}")
    require(iou_threshold > 0, f"iou_threshold={iou_threshold}")
    require_rows("max_output_boxes", max_output_boxes)
    for name, flag in (
        ("score_activation", score_activation),
        ("box_coding", box_coding),
        ("class_agnostic", class_agnostic),
    ):
        require(flag in (0, 1), f"{name}={flag}")
    dtype = float_type(boxes)
    boxes = as_float32(g, boxes, [None, None, None, 4], [None, None, 4])
    scores = as_float32(g, scores, [None, None, None], [None, None, None, 1])
    if anchors is not None:
        boxes = _decoded(g, boxes, g.unsqueeze(as_float32(g, anchors, [None, None, 4]), [2]), box_coding)

    # The plugin keeps a score, and drops an IoU, that equals its threshold. GreedyNms does the opposite.
    too_low = _just_below(_logit(score_threshold) if score_activation else score_threshold)
    classes = g.size(scores, 2)
    is_candidate = scores > too_low
    if background_class >= 0:
        is_candidate &= ~g.arange(classes).equals(background_class)
    flat_scores = g.op("Flatten", g.where(is_candidate, scores, -np.inf))
    count = g.shape(flat_scores, 1)
    best, pairs = g.ops(
        "TopK", flat_scores, g.where(count < _MOST_CANDIDATES, count, _MOST_CANDIDATES), results=2
    )
    labels, boxes_per_anchor = g.op("Mod", pairs, classes), g.size(boxes, 2)
    box_rows = pairs / classes * boxes_per_anchor + g.op("Mod", labels, boxes_per_anchor)
    columns = g.expand(g.unsqueeze(box_rows, [2]), [1, 1, 4])
    corners = g.op("GatherElements", g.reshape(boxes, [0, -1, 4]), columns, axis=1)
    if box_coding == _CENTRE_AND_SIZE:
        centres, sizes = _halves(g, corners)
        corners = g.concat([centres - sizes * 0.5, centres + sizes * 0.5], -1)
    selected = g.ours(
        ops.GreedyNms,
        boxes=corners,
        scores=g.unsqueeze(best, [1]),
        max_output=max_output_boxes,
        iou_threshold=min(_just_below(iou_threshold), 1.0),
        score_threshold=too_low,
        groups=None if class_agnostic else labels,
    )

    places = g.take(selected, [0, 2], 1)
    in_image = g.unsqueeze(g.arange(g.size(scores, 0)), [1]).equals(g.take(selected, 0, 1))
    counts = g.op("ReduceSum", g.cast(in_image, np.int64), [1])
    positions = padded_positions(g, counts, max_output_boxes)
    kept = [g.op("GatherND", each, places) for each in (corners, best, labels)]
    if score_activation:
        kept[1] = g.op("Sigmoid", kept[1])
    results = [counts, *(take_or(g, each, positions, 0) for each in kept)]
    return as_declared(g, results, [np.int32, dtype, dtype, np.int32])


def _just_below(number: float) -> float:
    return float(np.nextafter(np.float32(number), np.float32(-np.inf)))


def _logit(probability: float) -> float:
    with np.errstate(divide="ignore"):
        p = np.float32(min(probability, 1))
        return max(float(np.log(p / (1 - p))), -(2.0**15))


def _halves(g: Edit, boxes: Value) -> list[Value]:
    return g.ops("Split", boxes, [2, 2], axis=boxes.rank - 1, results=2)


def _decoded(g: Edit, deltas: Value, anchors: Value, box_coding: int) -> Value:
    """Boxes in the same coding as their anchors."""
    (first, second), (anchor_first, anchor_second) = _halves(g, deltas), _halves(g, anchors)
    if box_coding == _CENTRE_AND_SIZE:
        return g.concat([first * anchor_second + anchor_first, anchor_second * g.op("Exp", second)], -1)
    # The plugin puts the corners of the deltas in order too, before it adds them.
    return g.concat(
        [g.op(end, first, second) + g.op(end, anchor_first, anchor_second) for end in ("Min", "Max")], -1
    )

"""MMDeploy's TensorRT plugin for NMS within each class."""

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

# It starts after any other box ends, and so overlaps none, not even itself.
_NOWHERE = np.array([1e18, 1e18, -1e18, -1e18])


@translation("TRTBatchedNMS", "MultiClassNms", outputs=range(2, 4))
def batched_nms(
    g: Edit,
    boxes: Value,
    scores: Value,
    /,
    *,
    num_classes: int,
    topk: int,
    keep_topk: int,
    score_threshold: float,
    iou_threshold: float,
    background_label_id: int = 0,
    clip_boxes: int = 1,
    return_index: int = 0,
    is_normalized: int = 0,  # It has no effect: the plugin never adds a pixel to a side.
) -> list[Value]:
    """Gives rows of box and score by falling score, their labels, and their boxes' indices."""
    require(
        len(g.root.outputs) == 2 + bool(return_index),
        f"return_index={return_index} with {len(g.root.outputs)} outputs",
    )
    require(num_classes > 0, f"num_classes={num_classes}")
    require_rows("keep_topk", keep_topk)
    require(
        not 0 < topk < keep_topk, f"keep_topk={keep_topk} above topk={topk}, where the plugin writes nothing"
    )
    require(
        score_threshold >= 0,
        f"score_threshold={score_threshold}, where the plugin ranks padding among the boxes",
    )
    dtype = float_type(boxes)
    boxes, scores = (
        as_float32(g, boxes, [None, None, None, 4]),
        as_float32(g, scores, [None, None, num_classes]),
    )
    anchors, boxes_per_anchor = g.size(boxes, 1), g.size(boxes, 2)
    if is_shared := boxes.shape[2] == 1:
        operands = {"boxes": g.squeeze(boxes, [2]), "scores": g.transpose(scores, [0, 2, 1])}
    else:
        operands = {
            "boxes": g.reshape(g.expand(boxes, [num_classes, 4]), [-1, num_classes, 4]),
            "scores": g.reshape(scores, [-1, num_classes]),
            "rois_num": g.full(g.shape(scores, 0, 1), anchors, np.int32),
        }
    detections, counts, rows = g.ours_with(
        ops.MultiClassNms,
        ["detections", "counts", "index"],
        **operands | {"boxes": _without_empty_boxes(g, operands["boxes"])},
        score_threshold=score_threshold,
        nms_threshold=iou_threshold,
        nms_top_k=topk if topk > 0 else -1,
        keep_top_k=keep_topk,
        background_label=max(background_label_id, -1),
    )
    rows = g.cast(g.squeeze(rows, [1]), np.int64)
    labels, kept_scores = g.cast(g.take(detections, 0, 1), np.int64), g.take(detections, 1, 1)
    kept_boxes = g.take(g.reshape(operands["boxes"], [-1, 4]), rows, 0)
    if clip_boxes:
        kept_boxes = g.clip(kept_boxes, 0, 1)
    # The plugin counts an image's boxes class by class.
    anchor = g.op("Mod", rows if is_shared else rows / num_classes, anchors)
    indices = g.op("Mod", labels, boxes_per_anchor) * anchors + anchor

    positions = padded_positions(g, g.unsqueeze(g.cast(counts, np.int64), [1]), keep_topk)
    _, order = g.ops("TopK", take_or(g, kept_scores, positions, 0), [keep_topk], results=2)
    positions = g.op("GatherElements", positions, order, axis=1)
    dets = g.concat([kept_boxes, g.unsqueeze(kept_scores, [1])], 1)
    results = [
        take_or(g, dets, positions, 0),
        take_or(g, labels, positions, -1),
        take_or(g, indices, positions, -1),
    ]
    # The plugin writes int32, but MMDeploy traces the nodes after it with int64.
    return as_declared(g, results, [dtype, np.int64, np.int64])


def _without_empty_boxes(g: Edit, boxes: Value) -> Value:
    """In the plugin a box without area overlaps nothing. In `MultiClassNms` it can suppress another."""
    x1, y1, x2, y2 = g.ops("Split", boxes, [1] * 4, axis=2, results=4)
    return g.where((x1 < x2) & (y1 < y2), boxes, _NOWHERE)

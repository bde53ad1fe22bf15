"""Non-maximum suppression and region proposals."""

from typing import Any

import numpy as np

from ortops import ops
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.creation import full_like
from ortops.exporters.paddle.translations.lod import counts_of
from ortops.exporters.paddle.values import Value, arguments_of
from ortops.paddle_format.program import Unsupported


def _detect(g: Graph, operator: type[ops.Operator], **fields: Any) -> tuple[Value, Value, Value]:
    """The results in Paddle's order. Where our operators have -1 for "none", Paddle takes any negative."""
    fields |= {name: max(fields[name], -1) for name in ("nms_top_k", "keep_top_k", "background_label")}
    detections, counts, index = g.ours_with(operator, ["detections", "counts", "index"], **fields)
    g.rows_per_image[detections.shape[0]] = counts
    return detections, index, counts


@translates("multiclass_nms3", "multiclass_nms3(BBoxes, Scores, RoisNum) -> Out Index NmsRoisNum")
def multiclass_nms(
    g: Graph,
    boxes: Value,
    scores: Value,
    rois_num: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Value, Value, Value]:
    if boxes.shape[-1] != 4 and isinstance(boxes.shape[-1], int):
        raise Unsupported(f"polygons of {boxes.shape[-1]} coordinates")
    rows = counts_of(g, boxes, rois_num) if scores.rank == 2 else None
    if scores.rank == 2 and rows is None:
        raise Unsupported("a box for each class, without the number of boxes in each image")
    return _detect(
        g,
        ops.MultiClassNms,
        boxes=boxes,
        scores=scores,
        rois_num=rows,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        normalized=normalized,
        nms_eta=nms_eta,
        background_label=background_label,
    )


@translates("multiclass_nms(BBoxes, Scores)", "multiclass_nms2(BBoxes, Scores) -> Out Index")
def multiclass_nms_v1(
    g: Graph,
    boxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    background_label: int,
    normalized: bool = True,
) -> tuple[Value, Value]:
    """These give the detections of each image only as a LoD."""
    detections, index, _ = multiclass_nms(
        g, boxes, scores, None, score_threshold=score_threshold, nms_top_k=nms_top_k, keep_top_k=keep_top_k,
        nms_threshold=nms_threshold, normalized=normalized, nms_eta=nms_eta,
        background_label=background_label,
    )  # fmt: skip
    g.counted_by_lod.add(detections.shape[0])
    return detections, index


@translates("matrix_nms", "matrix_nms(BBoxes, Scores) -> Out Index RoisNum")
def matrix_nms(
    g: Graph,
    boxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Value, Value, Value]:
    results = _detect(
        g,
        ops.MatrixNms,
        boxes=boxes,
        scores=scores,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        post_threshold=post_threshold,
        use_gaussian=use_gaussian,
        gaussian_sigma=gaussian_sigma,
        background_label=background_label,
        normalized=normalized,
    )
    if (1, 0) <= g.version < (2, 0):  # it had no result for the counts yet
        g.counted_by_lod.add(results[0].shape[0])
    return results


@translates("nms", "nms(Boxes, threshold=iou_threshold) -> KeepBoxesIdxs")
def nms(g: Graph, boxes: Value, *, threshold: float) -> Value:
    """The boxes come sorted, so equal scores keep them in that order."""
    selected = g.ours(
        ops.GreedyNms,
        boxes=g.unsqueeze(boxes, [0]),
        scores=g.full([1, 1, g.size(boxes, 0)], 1, boxes.dtype),
        iou_threshold=g.constant(threshold, np.float32),
        box_format="ordered",
    )
    return g.take(selected, 2, 1)


@translates(
    "generate_proposals",
    "generate_proposals_v2(Scores, BboxDeltas, ImShape, Anchors, Variances, pre_nms_top_n=pre_nms_topN,"
    " post_nms_top_n=post_nms_topN) -> RpnRois RpnRoiProbs RpnRoisNum",
)
def generate_proposals(
    g: Graph,
    scores: Value,
    deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Value, Value, Value]:
    rois, roi_scores, counts = g.ours_with(
        ops.GenerateProposals,
        ["rois", "roi_scores", "rois_num"],
        scores=scores,
        deltas=deltas,
        im_shape=im_shape,
        anchors=g.reshape(anchors, [-1, 4]),
        variances=None if _is_all_ones(g, variances) else g.reshape(variances, [-1, 4]),
        pre_nms_top_n=pre_nms_top_n,
        post_nms_top_n=post_nms_top_n,
        nms_threshold=nms_thresh,
        nms_eta=eta,
        min_size=min_size,
        pixel_offset=pixel_offset,
    )
    g.rows_per_image[rois.shape[0]] = counts
    return rois, roi_scores, counts


@translates(
    "generate_proposals(Scores, BboxDeltas, ImInfo, Anchors, Variances, pre_nms_top_n=pre_nms_topN,"
    " post_nms_top_n=post_nms_topN) -> RpnRois RpnRoiProbs RpnRoisNum",
)
def generate_proposals_v1(
    g: Graph,
    scores: Value,
    deltas: Value,
    im_info: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
) -> tuple[Value, Value, Value]:
    """It measures `min_size` before the image was scaled. Up to 1, any scale keeps the same boxes."""
    if min_size > 1:
        raise Unsupported(f"min_size = {min_size}, which is above 1")
    return generate_proposals(
        g, scores, deltas, g.slice(im_info, [1], 0, 2), anchors, variances, pre_nms_top_n=pre_nms_top_n,
        post_nms_top_n=post_nms_top_n, nms_thresh=nms_thresh, min_size=min_size, eta=eta,
    )  # fmt: skip


def _is_all_ones(g: Graph, x: Value) -> bool:
    filling = arguments_of(x, full_like).get("value", x)
    return bool(np.all(g.tensor(filling, np.float64).constant == 1))

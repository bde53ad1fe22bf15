"""What can be said about a row of one model, or about a pair of rows."""

from enum import StrEnum

import numpy as np

from ortops.validation.detections import Detections
from ortops.validation.geometry import Keypoints, Masks
from ortops.validation.geometry.base import distance, largest
from ortops.validation.settings import Criteria, Tolerances
from ortops.validation.tensors import output_errors, row_errors


class Kind(StrEnum):
    MATCHED = "matched"
    AT_SCORE = "at the score threshold"
    AT_TOP_K = "at the top-k cut"
    AT_OVERLAP = "at the IoU threshold"
    TIED = "tied"
    LOST = "lost"
    EXTRA = "extra"
    DUPLICATED = "duplicated"
    MOVED = "moved"
    RELABELLED = "relabelled"
    RESCORED = "rescored"
    MASK = "with another mask"
    KEYPOINTS = "with other keypoints"
    VALUES = "with other values"
    NOT_FINITE = "NaN or infinite"

    @property
    def is_borderline(self) -> bool:
        return self in (Kind.AT_SCORE, Kind.AT_TOP_K, Kind.AT_OVERLAP, Kind.TIED)

    @property
    def is_failure(self) -> bool:
        return self != Kind.MATCHED and not self.is_borderline


def is_any(kinds: np.ndarray, *wanted: Kind) -> np.ndarray:
    return np.fromiter((kind in wanted for kind in kinds), bool, len(kinds))


def compare_rows(a: Detections, b: Detections, criteria: Criteria) -> np.ndarray:
    """For each pair of rows, the first thing in which they differ, or `MATCHED`.

    Each quantity has its own tolerance. The costly ones come last, and see only the pairs that still agree.
    """
    tolerances = criteria.tolerances
    kinds = np.full(len(a), np.array(Kind.MATCHED, object))
    agreeing = np.ones(len(a), bool)
    if not len(a):
        return kinds

    def mark(kind: Kind, differs: np.ndarray) -> None:
        kinds[agreeing & differs] = np.array(kind, object)
        agreeing[differs] = False

    mark(Kind.NOT_FINITE, a.finite != b.finite)
    if a.has_boxes:
        mark(Kind.MOVED, ~a.shapes[0].agrees(b.shapes[0], tolerances))
    gaps = [
        largest(distance(ours, theirs)) if ours.shape == theirs.shape else np.full(len(a), np.inf)
        for ours, theirs in zip(a.all_scores, b.all_scores, strict=True)
    ]
    is_rescored = np.max(gaps, axis=0) > tolerances.score
    # Where every class has a score, the best of two close ones may change without harm.
    has_other_label = (distance(a.labels, b.labels) > 0) & (is_rescored | (not b.class_scores.shape[1]))
    is_weak = np.minimum(a.scores, b.scores) < criteria.detection_score
    mark(Kind.RESCORED, is_rescored & (is_weak | ~has_other_label))
    for name, values in b.values.items():
        mark(Kind.VALUES, _differ(a.values[name], values, tolerances))
    for ours, theirs in zip(a.shapes, b.shapes, strict=True):
        rows = agreeing.copy()
        if isinstance(ours, Masks) and isinstance(theirs, Masks) and theirs.is_mixed:
            # The masks of thousands of background anchors are compared through their coefficients alone.
            is_background = np.maximum(a.scores, b.scores) < criteria.detection_score
            differs = _differ(ours.selection, theirs.selection, tolerances)
            mark(Kind.MASK, differs & (is_background | (not tolerances.iou)))
            rows = agreeing & ~is_background
        if isinstance(theirs, Masks | Keypoints):
            differs = np.zeros(len(a), bool)
            differs[rows] = ~ours[rows].agrees(theirs[rows], tolerances)
            mark(Kind.MASK if isinstance(theirs, Masks) else Kind.KEYPOINTS, differs)
    mark(Kind.RELABELLED, has_other_label)
    return kinds


def _differ(ours: np.ndarray, theirs: np.ndarray, tolerances: Tolerances) -> np.ndarray:
    if ours.shape != theirs.shape:
        return np.ones(len(ours), bool)
    return row_errors(output_errors(ours, theirs), tolerances.is_noisy) > tolerances.tensor

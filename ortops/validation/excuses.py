"""Borderline rows that the outputs alone show: at a cut that the user names, or among the background."""

import numpy as np

from ortops.validation.detections import Detections
from ortops.validation.geometry import iou
from ortops.validation.kinds import Kind, is_any
from ortops.validation.matching import ALONE, Matching
from ortops.validation.pairing import neighbours

_GIVEN = "a threshold that you gave"


def excuse_by_outputs(matching: Matching) -> None:
    if matching.criteria.in_place or not matching.fails.any():
        return
    tolerance, cuts = matching.criteria.tolerances.score, matching.criteria.cuts
    for threshold in cuts.overlaps:
        _excuse_overlaps(matching, threshold)
    # A low score explains a box that is missing, but not one that has moved.
    is_lone = is_any(matching.kinds, Kind.LOST, Kind.EXTRA)
    for threshold in cuts.scores:
        matching.explain(
            is_lone & (np.abs(matching.side_scores - threshold) <= tolerance), Kind.AT_SCORE, _GIVEN
        )
    sides = matching.candidate, matching.reference
    for side, (own, other) in enumerate([sides, sides[::-1]]):
        if 0 < len(own) <= len(other):
            is_outranked = np.zeros_like(matching.is_explained)
            is_outranked[side] = is_lone & (matching.scores <= other.scores.min() + tolerance)
            if len(other) in cuts.top_k:
                matching.explain(is_outranked, Kind.AT_TOP_K, _GIVEN)
            elif not matching.criteria.is_filtered:
                is_outranked &= matching.scores < matching.criteria.background_score
                matching.explain(is_outranked, Kind.AT_TOP_K, "the end of a table of fixed length")


def _excuse_overlaps(matching: Matching, threshold: float) -> None:
    """Excuses boxes that a matched box barely suppresses, then those that an excused one suppresses."""
    margin, is_present = matching.criteria.tolerances.iou_margin, matching.positions != ALONE
    is_suspect = is_present & is_any(matching.kinds, Kind.LOST, Kind.EXTRA, Kind.MOVED)
    can_suppress, highest = is_present & is_any(matching.kinds, Kind.MATCHED), threshold + margin
    while True:
        is_suppressed = np.zeros_like(is_suspect)
        for side, other in ((0, 1), (1, 0)):
            entries = np.flatnonzero(is_suspect[side])
            a, b = _rows(matching, side, entries), _rows(matching, other, can_suppress[other])
            rows, columns = neighbours(a.boxes, b.boxes, max((threshold - margin) / 2, 1e-3))
            a, b = a[rows], b[columns]
            # Some suppressions count the pixels at the edge of a box.
            overlaps = np.stack([a.shapes[0].similarity(b.shapes[0]), iou(a.boxes, b.boxes, offset=1)])
            holds = ((threshold - margin <= overlaps) & (overlaps <= highest)).any(axis=0) & (overlaps[0] > 0)
            holds &= (a.labels == b.labels) & (b.scores >= a.scores - matching.criteria.tolerances.score)
            is_suppressed[side, entries[rows[holds]]] = True
        if not matching.explain(is_suppressed, Kind.AT_OVERLAP, _GIVEN):
            return
        can_suppress, highest = is_suppressed, np.inf


def _rows(matching: Matching, side: int, entries: np.ndarray) -> Detections:
    return (matching.candidate, matching.reference)[side][matching.positions[side, entries]]

"""Pairing the rows of one image: anchors by their position, and lists by optimal assignment."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ortops.errors import OrtopsError
from ortops.validation.detections import Detections
from ortops.validation.geometry import RotatedBoxes, iou
from ortops.validation.geometry.base import distance
from ortops.validation.kinds import Kind, compare_rows, is_any
from ortops.validation.pairing import assign, neighbours
from ortops.validation.settings import Criteria

MOST_DETECTIONS = 100_000
"""In the list of one image."""
SAME_OBJECT_IOU = 0.5
"""Unequal shapes that overlap this much are taken for one object."""
ALONE = -1

_NUMBERS_AT_ONCE = 2**23
_FAILURES = [kind for kind in Kind if kind.is_failure]


@dataclass
class Matching:
    """Accounts for every row of both sides exactly once. Each array has an entry for a pair or a lone row."""

    candidate: Detections
    reference: Detections
    criteria: Criteria
    kinds: np.ndarray
    ours: np.ndarray
    """Positions in `candidate`, or `ALONE`."""
    theirs: np.ndarray
    causes: dict[int, str] = field(default_factory=dict)
    """For each borderline entry, the cut at which it sits."""

    @cached_property
    def side_scores(self) -> np.ndarray:
        """A row for each side, with -inf where that side has none."""
        sides = ((self.candidate, self.ours), (self.reference, self.theirs))
        return np.stack([np.append(side.scores, -np.inf)[positions] for side, positions in sides])

    @cached_property
    def scores(self) -> np.ndarray:
        return self.side_scores.max(axis=0)

    @cached_property
    def is_ignored(self) -> np.ndarray:
        least = self.criteria.tolerances.min_score
        return (self.scores < least) & bool(least)

    @property
    def fails(self) -> np.ndarray:
        return is_any(self.kinds, *_FAILURES) & ~self.is_ignored

    @property
    def positions(self) -> np.ndarray:
        return np.stack([self.ours, self.theirs])

    @cached_property
    def is_explained(self) -> np.ndarray:
        """A row for each side. One that is absent, or too weak to count, needs no explanation."""
        least = self.criteria.tolerances.min_score or -np.inf
        return (self.positions == ALONE) | (self.side_scores < least)

    def explain(self, sides: np.ndarray, kind: Kind, cause: str) -> bool:
        """A failure becomes borderline once both its sides are explained. Says whether anything was new."""
        is_open = self.fails & ~is_any(self.kinds, Kind.NOT_FINITE)
        is_new = sides & is_open & ~self.is_explained
        self.is_explained[is_new] = True
        entries = np.flatnonzero(is_new.any(axis=0) & self.is_explained.all(axis=0))
        self.kinds[entries] = np.array(kind, object)
        self.causes |= dict.fromkeys(entries.tolist(), cause)
        return bool(is_new.any())


def match(candidate: Detections, reference: Detections, criteria: Criteria) -> Matching:
    if len(candidate) == len(reference):
        rows = np.arange(len(reference))
        in_place = Matching(
            candidate, reference, criteria, compare_rows(candidate, reference, criteria), rows, rows
        )
        if criteria.in_place:
            _name_failures_of_anchors(in_place)
        if criteria.in_place or not in_place.fails.any():
            return in_place
    return _match_lists(candidate, reference, criteria)


def _name_failures_of_anchors(matching: Matching) -> None:
    kinds, (ours, theirs) = matching.kinds, matching.side_scores >= matching.criteria.detection_score
    least = matching.criteria.background_score
    kinds[is_any(kinds, Kind.RELABELLED) & (matching.scores < least)] = np.array(Kind.MATCHED, object)
    is_rescored = is_any(kinds, Kind.RESCORED)
    kinds[is_rescored & theirs & ~ours] = np.array(Kind.LOST, object)
    kinds[is_rescored & ours & ~theirs] = np.array(Kind.EXTRA, object)


class _Side:
    """One model's rows, and the partner of each."""

    def __init__(self, detections: Detections, criteria: Criteria) -> None:
        self.detections = detections
        self.partners = np.full(len(detections), ALONE)
        # A row that is ignored can still be the partner of one that is not.
        least = criteria.tolerances.min_score
        self.takes_part = ~(detections.scores < least - criteria.tolerances.score) | (not least)
        if self.takes_part.sum() > MOST_DETECTIONS:
            raise OrtopsError(
                f"an image has {self.takes_part.sum():,} detections, and at most {MOST_DETECTIONS:,} can be "
                "matched: set a minimum score, or compare the outputs as tensors"
            )

    def free(self) -> np.ndarray:
        return np.flatnonzero((self.partners == ALONE) & self.takes_part)


def _match_lists(candidate: Detections, reference: Detections, criteria: Criteria) -> Matching:
    a, b = _Side(candidate, criteria), _Side(reference, criteria)
    pair_kinds = np.full(len(reference), np.array(Kind.LOST, object))
    lone_kinds = np.full(len(candidate), np.array(Kind.EXTRA, object))
    # Equal rows pair up first. What is left pairs up only to give each failure its name.
    for equal_only in (True, False):
        least_iou = min(criteria.tolerances.iou or 1, 1 if equal_only else SAME_OBJECT_IOU)
        ours, theirs = _near_pairs(a, b, least_iou, criteria, equal_only)
        kinds, overlaps = _compare_pairs(candidate, reference, ours, theirs, criteria)
        has_other_label = candidate.labels[ours] != reference.labels[theirs]
        if equal_only:
            allowed = is_any(kinds, Kind.MATCHED)
            lone_kinds[ours[allowed]] = np.array(Kind.DUPLICATED, object)  # Unless it finds a partner.
        else:
            is_in_place = ~is_any(kinds, Kind.MOVED, Kind.NOT_FINITE) & reference.has_boxes
            allowed = is_in_place | ((overlaps >= SAME_OBJECT_IOU) & ~has_other_label)
            allowed &= ~is_any(kinds, Kind.NOT_FINITE)
        gaps = np.abs(candidate.scores[ours] - reference.scores[theirs])
        chosen = assign(ours, theirs, allowed, np.nan_to_num(1 - overlaps + gaps + has_other_label / 2))
        a.partners[ours[chosen]], b.partners[theirs[chosen]] = theirs[chosen], ours[chosen]
        pair_kinds[theirs[chosen]] = kinds[chosen]
        a.takes_part &= ~is_any(lone_kinds, Kind.DUPLICATED)
    pair_kinds[(b.partners == ALONE) & ~reference.finite] = np.array(Kind.NOT_FINITE, object)
    lone_kinds[~candidate.finite] = np.array(Kind.NOT_FINITE, object)
    lone = np.flatnonzero(a.partners == ALONE)
    return Matching(
        candidate,
        reference,
        criteria,
        np.concatenate([pair_kinds, lone_kinds[lone]]),
        np.concatenate([b.partners, lone]),
        np.concatenate([np.arange(len(reference)), np.full(len(lone), ALONE)]),
    )


def _near_pairs(
    a: _Side, b: _Side, least_iou: float, criteria: Criteria, equal_only: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Includes all free pairs that overlap this much, or whose boxes are within the tolerance."""
    ours, theirs = a.free(), b.free()
    first, second = a.detections[ours], b.detections[theirs]
    if not (len(ours) and len(theirs)):
        return ours[:0], theirs[:0]
    if first.has_boxes:
        # The bounds of rotated boxes can overlap less than the boxes do.
        slack = 0.5 if isinstance(first.shapes[0], RotatedBoxes) and least_iou < 1 else 1
        rows, columns = neighbours(first.boxes, second.boxes, least_iou * slack, criteria.tolerances.box)
    else:  # One stray pixel moves the bounds of a mask, so all pairs are tried.
        rows, columns = np.indices((len(ours), len(theirs))).reshape(2, -1)
    if equal_only:
        is_close = distance(first.scores[rows], second.scores[columns]) <= criteria.tolerances.score
        rows, columns = rows[is_close], columns[is_close]
    elif not first.has_boxes:
        is_near = iou(first.boxes[rows], second.boxes[columns]) >= least_iou
        is_near &= first.labels[rows] == second.labels[columns]
        rows, columns = rows[is_near], columns[is_near]
    return ours[rows], theirs[columns]


def _compare_pairs(
    candidate: Detections, reference: Detections, ours: np.ndarray, theirs: np.ndarray, criteria: Criteria
) -> tuple[np.ndarray, np.ndarray]:
    """The kind and the overlap of each pair, a few at a time, since a row can hold many numbers."""
    kinds, overlaps = np.empty(len(ours), object), np.zeros(len(ours))
    step = max(_NUMBERS_AT_ONCE // reference.numbers_in_a_row, 1)
    for some in (slice(start, start + step) for start in range(0, len(ours), step)):
        a, b = candidate[ours[some]], reference[theirs[some]]
        kinds[some] = compare_rows(a, b, criteria)
        if a.has_boxes:
            overlaps[some] = a.shapes[0].similarity(b.shapes[0])
    if len(ours) and not reference.has_boxes:
        overlaps = iou(candidate.boxes[ours], reference.boxes[theirs])
    return kinds, overlaps

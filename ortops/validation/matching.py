"""Pairing the detections of one image, and explaining those that find no equal."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy.optimize import linear_sum_assignment

from ortops.validation.layouts import Detections
from ortops.validation.settings import Cuts, Tolerances

# Unequal boxes that overlap this much are taken for one object.
_SAME_OBJECT_IOU = 0.5
# How far rounding alone moves the overlap of two boxes.
_IOU_ROUNDING = 1e-3


class Kind(StrEnum):
    MATCHED = "matched"
    AT_SCORE = "at the score threshold"
    AT_TOP_K = "at the top-k cut"
    AT_OVERLAP = "at the overlap threshold"
    LOST = "lost"
    EXTRA = "extra"
    DUPLICATED = "duplicated"
    MOVED = "moved"
    RELABELLED = "relabelled"
    RESCORED = "rescored"
    NOT_FINITE = "NaN or infinite"

    @property
    def is_borderline(self) -> bool:
        return self in (Kind.AT_SCORE, Kind.AT_TOP_K, Kind.AT_OVERLAP)

    @property
    def is_failure(self) -> bool:
        return self != Kind.MATCHED and not self.is_borderline


@dataclass(frozen=True)
class Match:
    """A pair of positions among each side's detections. A box without a partner has None for the other."""

    kind: Kind
    candidate: int | None
    reference: int | None


def match(candidate: Detections, reference: Detections, tolerances: Tolerances, cuts: Cuts) -> list[Match]:
    """Accounts for every detection of both sides exactly once."""
    with np.errstate(all="ignore"):
        return _Matcher(candidate, reference, tolerances, cuts).run()


def iou(a: np.ndarray, b: np.ndarray, offset: float = 0) -> np.ndarray:
    """Intersection over union of broadcast boxes. `offset` is 1 where edge pixels count as inside."""

    def area(x1: np.ndarray, y1: np.ndarray, x2: np.ndarray, y2: np.ndarray) -> np.ndarray:
        return np.maximum(x2 - x1 + offset, 0) * np.maximum(y2 - y1 + offset, 0)

    a, b = np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0)
    common = area(
        np.maximum(a[0], b[0]), np.maximum(a[1], b[1]), np.minimum(a[2], b[2]), np.minimum(a[3], b[3])
    )
    return np.nan_to_num(common / np.maximum(area(*a) + area(*b) - common, 1e-30))


class _Side:
    def __init__(self, detections: Detections) -> None:
        self.detections = detections
        self.kinds: dict[int, Kind] = dict.fromkeys(
            np.flatnonzero(~detections.finite).tolist(), Kind.NOT_FINITE
        )
        self.partners: dict[int, int] = {}
        self.drift = np.zeros(len(detections))

    def undecided(self) -> np.ndarray:
        return np.array([index for index in range(len(self.detections)) if index not in self.kinds], int)


class _Matcher:
    def __init__(
        self, candidate: Detections, reference: Detections, tolerances: Tolerances, cuts: Cuts
    ) -> None:
        self.candidate, self.reference = _Side(candidate), _Side(reference)
        self.tolerances, self.cuts = tolerances, cuts

    def run(self) -> list[Match]:
        # The order matters: a tie at the top-k cut is the weakest excuse, which a moved box must not get.
        self._pair_equals()
        self._find_duplicates()
        self._excuse_thresholds()
        self._pair_overlapping()
        for side, other, failure in (
            (self.candidate, self.reference, Kind.EXTRA),
            (self.reference, self.candidate, Kind.LOST),
        ):
            for index in side.undecided().tolist():
                at_cut = self._at_top_k(index, side.detections, other.detections)
                side.kinds[index] = Kind.AT_TOP_K if at_cut else failure
        ours, theirs = self.candidate, self.reference
        return [
            Match(kind, theirs.partners.get(index), index) for index, kind in sorted(theirs.kinds.items())
        ] + [
            Match(kind, index, None)
            for index, kind in sorted(ours.kinds.items())
            if index not in ours.partners
        ]

    def _agreement(self, a: Detections, b: Detections) -> tuple[np.ndarray, np.ndarray]:
        """For paired or broadcast detections: whether the boxes are equal, and whether the scores are."""
        same_box = np.abs(a.boxes - b.boxes).max(axis=-1) <= self.tolerances.box
        if self.tolerances.iou:
            same_box |= iou(a.boxes, b.boxes) >= self.tolerances.iou
        return same_box, np.abs(a.scores - b.scores) <= self.tolerances.score

    def _equal(self, a: Detections, b: Detections) -> np.ndarray:
        same_box, same_score = self._agreement(a, b)
        return same_box & same_score & (a.labels == b.labels)

    def _pair(self, ours: int, theirs: int, kind: Kind) -> None:
        self.candidate.kinds[ours] = self.reference.kinds[theirs] = kind
        self.candidate.partners[ours], self.reference.partners[theirs] = theirs, ours

    def _pair_equals(self) -> None:
        candidate, reference = self.candidate.detections, self.reference.detections
        all_ours, all_theirs = self.candidate.undecided(), self.reference.undecided()
        for label in np.intersect1d(candidate.labels, reference.labels):
            ours = all_ours[candidate.labels[all_ours] == label]
            theirs = all_theirs[reference.labels[all_theirs] == label]
            a, b = candidate[ours[:, None]], reference[theirs]
            distance = 1 - iou(a.boxes, b.boxes)
            for row, column in _assign(self._equal(a, b), distance + np.abs(a.scores - b.scores)):
                self._pair(int(ours[row]), int(theirs[column]), Kind.MATCHED)
                self.candidate.drift[ours[row]] = self.reference.drift[theirs[column]] = distance[row, column]

    def _find_duplicates(self) -> None:
        spare = self.candidate.undecided()
        repeats = self._equal(self.candidate.detections[spare[:, None]], self.reference.detections).any(
            axis=1
        )
        self.candidate.kinds |= dict.fromkeys(spare[repeats].tolist(), Kind.DUPLICATED)

    def _excuse_thresholds(self) -> None:
        sides = [(self.candidate, self.reference), (self.reference, self.candidate)]
        boxes = [(index, side, other) for side, other in sides for index in side.undecided().tolist()]
        # Best first, as suppression goes, so that a borderline box is known before those it suppresses.
        for index, side, other in sorted(boxes, key=lambda box: -box[1].detections.scores[box[0]]):
            if any(
                abs(side.detections.scores[index] - cut) <= self.tolerances.score for cut in self.cuts.scores
            ):
                side.kinds[index] = Kind.AT_SCORE
            elif self._at_overlap(side.detections[np.array([index])], other):
                side.kinds[index] = Kind.AT_OVERLAP

    def _at_overlap(self, box: Detections, other: _Side) -> bool:
        """Whether a better box on the other side suppresses this one barely, or is borderline itself."""
        if not self.cuts.overlaps:
            return False
        better = np.flatnonzero(other.detections.scores >= box.scores - self.tolerances.score)
        overlaps = np.stack([iou(other.detections.boxes[better], box.boxes, offset) for offset in (0, 1)])
        excess = overlaps - np.reshape(self.cuts.overlaps, (-1, 1, 1))
        barely = (np.abs(excess) <= _IOU_ROUNDING + 2 * other.drift[better]) & (overlaps > 0)
        return any(
            other.kinds.get(index) == Kind.MATCHED for index in better[barely.any(axis=(0, 1))].tolist()
        ) or any(
            other.kinds.get(index) == Kind.AT_OVERLAP
            for index in better[(excess > 0).any(axis=(0, 1))].tolist()
        )

    def _pair_overlapping(self) -> None:
        ours, theirs = self.candidate.undecided(), self.reference.undecided()
        a, b = self.candidate.detections[ours[:, None]], self.reference.detections[theirs]
        overlap, relabelled = iou(a.boxes, b.boxes), a.labels != b.labels
        same_box, _ = self._agreement(a, b)
        cost = 1 - overlap + np.abs(a.scores - b.scores) + 0.1 * relabelled
        for pair in _assign(same_box | ((overlap >= _SAME_OBJECT_IOU) & ~relabelled), cost):
            kind = Kind.RELABELLED if relabelled[pair] else Kind.RESCORED if same_box[pair] else Kind.MOVED
            self._pair(int(ours[pair[0]]), int(theirs[pair[1]]), kind)

    def _at_top_k(self, index: int, own: Detections, other: Detections) -> bool:
        """Whether the other side is full, overall or for this label, of boxes that score as well."""
        label = own.labels[index]
        for mine, rivals in (
            (own.scores, other.scores),
            (own.scores[own.labels == label], other.scores[other.labels == label]),
        ):
            full = len(rivals) in self.cuts.top_k and len(mine) <= len(rivals)
            if full and own.scores[index] <= rivals.min() + self.tolerances.score:
                return True
        return False


def _assign(allowed: np.ndarray, cost: np.ndarray) -> list[tuple[int, int]]:
    """As many allowed pairs as there can be, and among such choices the cheapest."""
    rows, columns = linear_sum_assignment(np.where(allowed, np.minimum(cost, 3), 3 * min(allowed.shape) + 1))
    return [(row, column) for row, column in zip(rows, columns, strict=True) if allowed[row, column]]

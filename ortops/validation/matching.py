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
    return common / np.fmax(area(*a) + area(*b) - common, 1e-30)


class _Side:
    """One model's detections, and what has been decided about each."""

    def __init__(self, detections: Detections) -> None:
        self.detections = detections
        self.kinds = np.where(detections.finite, np.array(None), np.array(Kind.NOT_FINITE, object))
        self.partners = np.full(len(detections), None)
        # 1 - IoU with the partner: how much this pair of models moves the box.
        self.drift = np.zeros(len(detections))

    def of_kind(self, kind: Kind | None) -> np.ndarray:
        return np.flatnonzero(self.kinds == np.array(kind, object))

    def undecided(self) -> np.ndarray:
        return self.of_kind(None)


class _Matcher:
    def __init__(
        self, candidate: Detections, reference: Detections, tolerances: Tolerances, cuts: Cuts
    ) -> None:
        self.candidate, self.reference = _Side(candidate), _Side(reference)
        self.sides = [(self.candidate, self.reference), (self.reference, self.candidate)]
        self.tolerances, self.cuts = tolerances, cuts

    def run(self) -> list[Match]:
        # The order matters: a low score excuses a box that is missing, but not one that has moved.
        self._pair_equals()
        self._excuse_overlaps()
        self._pair_overlapping()
        self._excuse_scores()
        for (side, other), failure in zip(self.sides, (Kind.EXTRA, Kind.LOST), strict=True):
            for index in side.undecided():
                at_cut = self._at_top_k(index, side.detections, other.detections)
                side.kinds[index] = Kind.AT_TOP_K if at_cut else failure
        ours, theirs = self.candidate, self.reference
        return [
            *(Match(kind, theirs.partners[index], index) for index, kind in enumerate(theirs.kinds)),
            *(
                Match(kind, index, None)
                for index, kind in enumerate(ours.kinds)
                if ours.partners[index] is None
            ),
        ]

    def _neighbours(self, side: _Side, other: _Side, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of an undecided box and one `among` the other side's that touch, or nearly do."""
        own = side.undecided()
        a, b = (
            np.sort(each.detections.boxes[chosen].reshape(-1, 2, 2), axis=1).reshape(-1, 4).T
            for each, chosen in ((side, own), (other, among))
        )
        a = a[:, :, None] + np.reshape([-1, -1, 1, 1], (4, 1, 1)) * (1 + self.tolerances.box)
        rows, columns = np.nonzero((a[0] <= b[2]) & (a[2] >= b[0]) & (a[1] <= b[3]) & (a[3] >= b[1]))
        return own[rows], among[columns]

    def _same_box(self, a: Detections, b: Detections, overlap: np.ndarray) -> np.ndarray:
        close = (np.abs(a.boxes - b.boxes) <= self.tolerances.box).all(axis=1)
        return close | (overlap >= (self.tolerances.iou or np.inf))

    def _pair(self, ours: np.ndarray, theirs: np.ndarray, kinds: np.ndarray) -> None:
        self.candidate.kinds[ours] = self.reference.kinds[theirs] = kinds
        self.candidate.partners[ours], self.reference.partners[theirs] = theirs, ours

    def _pair_equals(self) -> None:
        ours, theirs = self._neighbours(self.candidate, self.reference, self.reference.undecided())
        a, b = self.candidate.detections, self.reference.detections
        gap = np.abs(a.scores[ours] - b.scores[theirs])
        alike = (a.labels[ours] == b.labels[theirs]) & (gap <= self.tolerances.score)
        ours, theirs, gap = ours[alike], theirs[alike], gap[alike]
        overlap = iou(a.boxes[ours], b.boxes[theirs])
        equal = self._same_box(a[ours], b[theirs], overlap)
        # Those that find no partner repeat one that does.
        self.candidate.kinds[ours[equal]] = Kind.DUPLICATED
        chosen = _assign(ours, theirs, equal, 1 - overlap + gap)
        self._pair(ours[chosen], theirs[chosen], np.array(Kind.MATCHED, object))
        self.candidate.drift[ours[chosen]] = self.reference.drift[theirs[chosen]] = 1 - overlap[chosen]

    def _excuse_scores(self) -> None:
        for side, _ in self.sides:
            own = side.undecided()
            distances = np.abs(side.detections.scores[own, None] - np.array(self.cuts.scores))
            side.kinds[own[(distances <= self.tolerances.score).any(axis=1)]] = Kind.AT_SCORE

    def _excuse_overlaps(self) -> None:
        """Excuses boxes that a matched box barely suppresses, then those that an excused one suppresses."""
        for side, other in self.sides:
            own, rivals, excess = self._suppressions(side, other, Kind.MATCHED)
            barely = np.abs(excess) <= _IOU_ROUNDING + 2 * other.drift[rivals]
            side.kinds[own[barely.any(axis=0)]] = Kind.AT_OVERLAP
        spreading = True
        while spreading:
            spreading = False
            for side, other in self.sides:
                own, _, excess = self._suppressions(side, other, Kind.AT_OVERLAP)
                side.kinds[own[(excess > 0).any(axis=0)]] = Kind.AT_OVERLAP
                spreading |= bool((excess > 0).any())

    def _suppressions(
        self, side: _Side, other: _Side, kind: Kind
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs undecided boxes with the better ones of that kind that they overlap.

        Also gives how far each overlap exceeds each threshold, measured with and without the edge pixel.
        """
        own, rivals = self._neighbours(side, other, other.of_kind(kind))
        a, b = side.detections[own], other.detections[rivals]
        overlaps = np.stack([iou(a.boxes, b.boxes, offset) for offset in (0, 1)])
        real = (b.scores >= a.scores - self.tolerances.score) & (overlaps[0] > 0)
        excess = overlaps[:, real] - np.reshape(self.cuts.overlaps, (-1, 1, 1))
        return own[real], rivals[real], excess.reshape(2 * len(self.cuts.overlaps), real.sum())

    def _pair_overlapping(self) -> None:
        ours, theirs = self._neighbours(self.candidate, self.reference, self.reference.undecided())
        a, b = self.candidate.detections[ours], self.reference.detections[theirs]
        overlap, relabelled = iou(a.boxes, b.boxes), a.labels != b.labels
        same_box = self._same_box(a, b, overlap)
        allowed = same_box | ((overlap >= _SAME_OBJECT_IOU) & ~relabelled)
        chosen = _assign(ours, theirs, allowed, 1 - overlap + np.abs(a.scores - b.scores) + relabelled / 2)
        kinds = np.array([Kind.MOVED, Kind.RESCORED, Kind.RELABELLED], object)
        self._pair(ours[chosen], theirs[chosen], kinds[np.where(relabelled, 2, same_box)[chosen]])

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


def _assign(ours: np.ndarray, theirs: np.ndarray, allowed: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Chooses as many allowed pairs as there can be, each box in one at most, at the least cost."""
    pairs = np.flatnonzero(allowed)
    alone = (np.bincount(ours[pairs])[ours[pairs]] == 1) & (np.bincount(theirs[pairs])[theirs[pairs]] == 1)
    contested = pairs[~alone]
    rows, columns = (np.unique(side[contested], return_inverse=True)[1] for side in (ours, theirs))
    table = np.full((rows.max(initial=-1) + 1, columns.max(initial=-1) + 1), -1)
    table[rows, columns] = contested
    # Leaving one box unpaired costs more than all pairs together.
    costs = np.append(np.fmin(cost, 3), 3 * len(table) + 1)
    won = table[linear_sum_assignment(costs[table])]
    return np.concatenate([pairs[alone], won[won >= 0]])

"""Pairing the detections of one image, and explaining those that find no equal."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from ortops.validation.layouts import Detections
from ortops.validation.pairing import assign, iou, neighbours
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
    TIED = "tied in suppression"
    LOST = "lost"
    EXTRA = "extra"
    DUPLICATED = "duplicated"
    MOVED = "moved"
    RELABELLED = "relabelled"
    RESCORED = "rescored"
    NOT_FINITE = "NaN or infinite"

    @property
    def is_borderline(self) -> bool:
        return self in (Kind.AT_SCORE, Kind.AT_TOP_K, Kind.AT_OVERLAP, Kind.TIED)

    @property
    def is_failure(self) -> bool:
        return self != Kind.MATCHED and not self.is_borderline


class Match(NamedTuple):
    """A pair of positions among each side's detections. A box without a partner has None for the other."""

    kind: Kind
    candidate: int | None
    reference: int | None


@dataclass(frozen=True)
class ImageResult:
    """Both sides' detections in one image, in the model's pixels."""

    candidate: Detections
    reference: Detections
    matches: list[Match]
    to_picture: np.ndarray
    may_be_tied: bool = False
    """Whether a tie was neither shown nor ruled out as the cause of the failures."""

    @cached_property
    def counts(self) -> Counter[Kind]:
        return Counter(each.kind for each in self.matches)

    @property
    def failures(self) -> int:
        return sum(count for kind, count in self.counts.items() if kind.is_failure)

    @cached_property
    def equal_pairs(self) -> tuple[Detections, Detections]:
        pairs = [(each.candidate, each.reference) for each in self.matches if each.kind == Kind.MATCHED]
        ours, theirs = np.array(pairs, int).reshape(-1, 2).T
        return self.candidate[ours], self.reference[theirs]

    @cached_property
    def errors(self) -> tuple[float, float]:
        """The largest differences in score and in a coordinate between matched detections."""
        a, b = self.equal_pairs
        return float(abs(a.scores - b.scores).max(initial=0)), float(abs(a.boxes - b.boxes).max(initial=0))


def match(candidate: Detections, reference: Detections, tolerances: Tolerances, cuts: Cuts) -> list[Match]:
    """Accounts for every detection of both sides exactly once."""
    with np.errstate(all="ignore"):
        return _Matcher(candidate, reference, tolerances, cuts).run()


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
            self._excuse_top_k(side, other.detections)
            side.kinds[side.undecided()] = failure
        ours, theirs = self.candidate, self.reference
        alone = [index for index, partner in enumerate(ours.partners) if partner is None]
        return [
            *map(Match, theirs.kinds, theirs.partners, range(len(theirs.kinds))),
            *(Match(ours.kinds[index], index, None) for index in alone),
        ]

    def _undecided_pairs(self, least_iou: float) -> tuple[np.ndarray, np.ndarray]:
        """Includes all that have the same box, or overlap this much."""
        ours, theirs = self.candidate.undecided(), self.reference.undecided()
        a, b = self.candidate.detections.boxes[ours], self.reference.detections.boxes[theirs]
        rows, columns = neighbours(a, b, min(least_iou, self.tolerances.iou or 1), self.tolerances.box)
        return ours[rows], theirs[columns]

    def _same_box(self, a: Detections, b: Detections, overlap: np.ndarray) -> np.ndarray:
        close = (np.abs(a.boxes - b.boxes) <= self.tolerances.box).all(axis=1)
        return close | (overlap >= (self.tolerances.iou or np.inf))

    def _pair(self, ours: np.ndarray, theirs: np.ndarray, kinds: np.ndarray) -> None:
        self.candidate.kinds[ours] = self.reference.kinds[theirs] = kinds
        self.candidate.partners[ours], self.reference.partners[theirs] = theirs, ours

    def _pair_equals(self) -> None:
        ours, theirs = self._undecided_pairs(1)
        a, b = self.candidate.detections, self.reference.detections
        gap = np.abs(a.scores[ours] - b.scores[theirs])
        alike = (a.labels[ours] == b.labels[theirs]) & (gap <= self.tolerances.score)
        ours, theirs, gap = ours[alike], theirs[alike], gap[alike]
        overlap = iou(a.boxes[ours], b.boxes[theirs])
        equal = self._same_box(a[ours], b[theirs], overlap)
        # Those that find no partner repeat one that does.
        self.candidate.kinds[ours[equal]] = Kind.DUPLICATED
        chosen = assign(ours, theirs, equal, 1 - overlap + gap)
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
        own, rivals = side.undecided(), other.of_kind(kind)
        slack = _IOU_ROUNDING + 2 * other.drift.max(initial=0)
        least_iou = max(min(self.cuts.overlaps, default=1) - slack, _IOU_ROUNDING)
        rows, columns = neighbours(side.detections.boxes[own], other.detections.boxes[rivals], least_iou)
        own, rivals = own[rows], rivals[columns]
        a, b = side.detections[own], other.detections[rivals]
        overlaps = np.stack([iou(a.boxes, b.boxes, offset) for offset in (0, 1)])
        real = (b.scores >= a.scores - self.tolerances.score) & (overlaps[0] > 0)
        excess = overlaps[:, real] - np.reshape(self.cuts.overlaps, (-1, 1, 1))
        return own[real], rivals[real], excess.reshape(2 * len(self.cuts.overlaps), real.sum())

    def _pair_overlapping(self) -> None:
        ours, theirs = self._undecided_pairs(_SAME_OBJECT_IOU)
        a, b = self.candidate.detections[ours], self.reference.detections[theirs]
        overlap, relabelled = iou(a.boxes, b.boxes), a.labels != b.labels
        same_box = self._same_box(a, b, overlap)
        allowed = same_box | ((overlap >= _SAME_OBJECT_IOU) & ~relabelled)
        chosen = assign(ours, theirs, allowed, 1 - overlap + np.abs(a.scores - b.scores) + relabelled / 2)
        kinds = np.array([Kind.MOVED, Kind.RESCORED, Kind.RELABELLED], object)
        self._pair(ours[chosen], theirs[chosen], kinds[np.where(relabelled, 2, same_box)[chosen]])

    def _excuse_top_k(self, side: _Side, other: Detections) -> None:
        """Excuses boxes for which the other side is full, overall or for their label, of ones as good."""
        own, undecided = side.detections, side.undecided()
        labels = np.unique(own.labels[undecided])
        for mine, rivals in chain(
            [(np.ones(len(own), bool), other.scores)],
            ((own.labels == label, other.scores[other.labels == label]) for label in labels),
        ):
            if len(rivals) in self.cuts.top_k and 0 < mine.sum() <= len(rivals):
                weak = mine & (own.scores <= rivals.min() + self.tolerances.score)
                side.kinds[undecided[weak[undecided]]] = Kind.AT_TOP_K

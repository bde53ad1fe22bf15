"""The outcome for one image and for one run, small enough to keep and to send between workers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ortops.validation.detections import Detections
from ortops.validation.frames import Frame
from ortops.validation.geometry import Boxes
from ortops.validation.geometry.base import distance
from ortops.validation.kinds import Kind, is_any
from ortops.validation.matching import ALONE, Matching
from ortops.validation.postprocess import suppress_overlaps

_LISTED_BACKGROUND = 3
_MEASURES = {Kind.MASK: ("mask", "mask IoU"), Kind.KEYPOINTS: ("keypoints", "OKS")}


class Match(NamedTuple):
    """A pair of positions among each side's detections. A box without a partner has None for the other."""

    kind: Kind
    candidate: int | None
    reference: int | None
    cause: str = ""
    """The cut at which a borderline box sits."""


@dataclass(frozen=True)
class ImageResult:
    """Both sides' detections in one image, and any other rows that differ, in the model's pixels."""

    candidate: Detections
    reference: Detections
    matches: list[Match]
    frame: Frame
    other_rows: Counter[str]
    """How many rows are not among `matches`: "agreeing", "differing", "ignored" and "padding"."""
    errors: dict[str, float]
    """The largest difference between matched detections in each quantity."""

    @cached_property
    def counts(self) -> Counter[Kind]:
        return Counter(each.kind for each in self.matches)

    @property
    def failures(self) -> int:
        return sum(count for kind, count in self.counts.items() if kind.is_failure)

    def describe(self, match: Match, class_names: Sequence[str]) -> tuple[str, str]:
        """The model's detection and the reference's, with the class in which their scores differ most."""
        a, b = self.candidate, self.reference
        label = None
        if (
            match.kind == Kind.RESCORED
            and b.class_scores.size
            and a.class_scores.shape[1:] == b.class_scores.shape[1:]
        ):
            label = int(distance(a.class_scores[match.candidate], b.class_scores[match.reference]).argmax())
        ours = a.describe(match.candidate, class_names, label) + self._similarity_text(match)
        return ours, b.describe(match.reference, class_names, label)

    def _similarity_text(self, match: Match) -> str:
        """Boxes and scores say nothing about masks or keypoints that differ."""
        noun, measure = _MEASURES.get(match.kind, (None, ""))
        for ours, theirs in zip(self.candidate.shapes, self.reference.shapes, strict=False):
            if ours.noun == theirs.noun == noun:
                pair = ours[np.array([match.candidate])], theirs[np.array([match.reference])]
                return f", {measure} {pair[0].similarity(pair[1])[0]:.4f}"
        return ""


@dataclass
class InputResult:
    """The outcome of one run, which may hold a batch of images."""

    index: int
    name: str
    reading: str | None = None
    images: list[ImageResult] = field(default_factory=list)
    tensor_errors: dict[str, float] = field(default_factory=dict)
    """For each output compared as a tensor, unless it held nothing but zeros and NaN on both sides."""
    problems: list[str] = field(default_factory=list)
    """The failures other than those of single detections."""
    ambiguity: list[str] = field(default_factory=list)
    """Where the outputs can be read in ways that give different verdicts, each way with its verdict."""
    files: list[str] = field(default_factory=list)
    """That of each image, where they came from image files."""
    predictions: list[tuple[list[dict[str, Any]], list[dict[str, Any]]]] = field(default_factory=list)
    """For mAP: both sides' results for each image, in COCO's form."""

    def title_of(self, position: int) -> str:
        return self.files[position] if position < len(self.files) else f"image {position}"

    @property
    def failures(self) -> int:
        return len(self.problems) + sum(image.failures for image in self.images)

    @cached_property
    def severity(self) -> tuple[float, ...]:
        return (
            0 if self.ambiguity else self.failures,
            bool(self.ambiguity),
            sum(n for image in self.images for kind, n in image.counts.items() if kind.is_borderline),
            max((image.errors.get("box", 0) for image in self.images), default=0),
            any(image.matches for image in self.images),
            max(self.tensor_errors.values(), default=0),
            -self.index,
        )


def summarise(matching: Matching, frame: Frame, padding: int) -> ImageResult:
    """Keeps the detections and the differences. Of the other rows, only their number is of interest."""
    is_matched, counts = is_any(matching.kinds, Kind.MATCHED), Counter(padding=padding)
    is_finite = np.append(matching.reference.finite, True)[matching.theirs]
    is_detection = is_finite & (matching.scores > 0) & (matching.scores >= matching.criteria.detection_score)
    is_listed = (is_detection | ~is_matched) & ~matching.is_ignored
    if not matching.criteria.tolerances.share:
        # Thousands of background rows would bury the detections, and one of them fails the image as well.
        background = np.flatnonzero(matching.fails & ~is_detection & ~is_any(matching.kinds, Kind.NOT_FINITE))
        listed = 0 if (matching.fails & is_detection).any() else _LISTED_BACKGROUND
        is_listed[background[np.argsort(-matching.scores[background], kind="stable")[listed:]]] = False
    entries = np.flatnonzero(is_listed)
    if matching.criteria.in_place:
        # Many anchors see each object. One stands for them all, and it is one that fails if any does.
        priority = np.nan_to_num(matching.scores[entries].clip(0, 1), nan=1) + 2 * matching.fails[entries]
        entries = entries[suppress_overlaps(matching.reference[entries], priority)]
    is_left_out = ~matching.is_ignored
    is_left_out[entries] = False
    counts.update(
        agreeing=int((is_left_out & ~matching.fails).sum()),
        differing=int((is_left_out & matching.fails).sum()),
        ignored=int((matching.is_ignored & (matching.positions != ALONE)).sum(axis=1).max()),
    )
    ours, theirs = matching.ours[entries], matching.theirs[entries]
    causes = (matching.causes.get(entry, "") for entry in entries.tolist())
    pairs = entries[is_matched[entries]]
    return ImageResult(
        matching.candidate[ours[ours != ALONE]].for_drawing(),
        matching.reference[theirs[theirs != ALONE]].for_drawing(),
        list(map(Match, matching.kinds[entries], _renumbered(ours), _renumbered(theirs), causes)),
        frame,
        counts,
        _errors(matching.candidate[matching.ours[pairs]], matching.reference[matching.theirs[pairs]]),
    )


def _renumbered(positions: np.ndarray) -> list[int | None]:
    present = positions != ALONE
    return np.where(present, present.cumsum() - 1, np.array(None)).tolist()


def _errors(a: Detections, b: Detections) -> dict[str, float]:
    """In score, in the pixels of a box, and in the similarity of each kind of shape, by its noun."""
    if not len(a):
        return {}
    errors = {"score": float(np.abs(a.scores - b.scores).max())}
    for ours, theirs in zip(a.shapes, b.shapes, strict=True):
        if isinstance(ours, Boxes) and isinstance(theirs, Boxes):
            errors["box"] = float(ours.shift(theirs).max())
        else:
            errors[theirs.noun] = float(1 - ours.similarity(theirs).min())
    return errors

"""What counts as equal."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ortops.errors import OrtopsError

DETECTION_SCORE = 0.25
"""Where a model keeps every row, those that reach this score are its detections."""
BACKGROUND_SCORE = 0.05
"""No user takes a row under this score for an object, so its class and its rank mean nothing."""


@dataclass(frozen=True)
class Tolerances:
    """The defaults suit float32. `Tolerances.of("int8")` gives those for another precision."""

    score: float = 1e-3
    """The largest difference between the scores of two equal detections."""
    box: float = 0.1
    """The largest difference between their coordinates, in pixels."""
    iou: float | None = None
    """Shapes that overlap at least this much are equal too. For models of lower precision."""
    tensor: float = 1e-3
    """The largest error of other outputs, relative to each value plus the tensor's typical magnitude."""
    min_score: float = 0.0
    """Rows that score less on both sides are ignored."""
    share: float = 0.0
    """The share of all detections that may differ."""
    precision: str = "float32"
    """The precision from whose tolerances these were made."""

    def __post_init__(self) -> None:
        numbers = (self.score, self.box, self.iou or 0, self.tensor, self.min_score, self.share)
        if not all(0 <= value < np.inf for value in numbers):
            raise OrtopsError(f"tolerances must be finite and not negative, got {self}")
        if self.iou is not None and not 0 < self.iou <= 1:
            raise OrtopsError(f"iou must be above 0 and at most 1, got {self.iou}")
        if self.share >= 1:
            raise OrtopsError(f"the share must be below 1, got {self.share}")

    @classmethod
    def of(cls, precision: str, **changes: Any) -> "Tolerances":
        if precision not in _BY_PRECISION:
            raise OrtopsError(f"precision must be one of {', '.join(_BY_PRECISION)}, got {precision!r}")
        return replace(_BY_PRECISION[precision], precision=precision, **changes)

    @property
    def chosen(self) -> dict[str, Any]:
        """The values that differ from those of the precision."""
        usual = asdict(self.of(self.precision))
        return {name: value for name, value in asdict(self).items() if value != usual[name]}

    @property
    def is_noisy(self) -> bool:
        """Whether the model has a lower precision than its reference."""
        return self.precision != "float32"

    @property
    def iou_margin(self) -> float:
        """How far the IoU of two boxes can change while each stays equal to itself."""
        return max(self.box / 100, (1 - (self.iou or 1)) / 2)


# docs/validate.md says how these follow from `python -m benchmarks.tolerances`.
_BY_PRECISION = {
    "float32": Tolerances(),
    "tf32": Tolerances(score=0.03, box=1, iou=0.95, tensor=0.15, min_score=0.1, share=0.003),
    "float16": Tolerances(score=0.03, box=1, iou=0.95, tensor=0.15, min_score=0.1, share=0.003),
    "bfloat16": Tolerances(score=0.1, box=1.5, iou=0.9, tensor=0.25, min_score=0.25, share=0.01),
    "int8": Tolerances(score=0.15, box=2, iou=0.8, tensor=0.5, min_score=0.25, share=0.02),
}


@dataclass(frozen=True)
class Cuts:
    """Thresholds at which, on the user's word, boxes are dropped outside the graph.

    A box that sits at one may fall on either side.
    """

    scores: Sequence[float] = ()
    overlaps: Sequence[float] = ()
    """IoU thresholds of a suppression within each class."""
    top_k: Sequence[int] = ()
    """Limits on the number of boxes in an image."""

    def __post_init__(self) -> None:
        if (
            not all(0 <= each <= 1 for each in (*self.scores, *self.overlaps))
            or min(self.top_k, default=1) < 1
        ):
            raise OrtopsError(f"thresholds must be from 0 to 1, and top-k at least 1, got {self}")


@dataclass(frozen=True)
class Criteria:
    """All that decides whether the rows of one reading agree."""

    tolerances: Tolerances
    cuts: Cuts
    in_place: bool
    is_filtered: bool
    """Whether the model itself drops weak rows."""

    @property
    def detection_score(self) -> float:
        """Rows that score less are compared, but are no evidence that a model detects anything."""
        if self.is_filtered or (self.tolerances.min_score and "min_score" in self.tolerances.chosen):
            return self.tolerances.min_score
        return max(min(self.cuts.scores, default=DETECTION_SCORE), self.tolerances.min_score)

    @property
    def background_score(self) -> float:
        return min(BACKGROUND_SCORE, self.detection_score)

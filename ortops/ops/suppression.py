"""Which part of a suppression operator means what, for tools that must treat them all alike."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Suppression:
    """Each field names an input or an attribute of the operator, or is None where it has no such thing.

    A limit below 0 is no limit.
    """

    boxes: str
    """The input from which the boxes come."""
    scores: str
    """The input by which they are ranked."""
    kept: tuple[str, ...]
    """The outputs that have one row for each box that is kept."""
    score_threshold: str | None = None
    """Only greater scores enter the suppression."""
    final_score_threshold: str | None = None
    """Only greater scores leave it, where suppression lowers scores."""
    iou_threshold: str | None = None
    candidates_per_class: str | None = None
    """How many of the best boxes of a class enter the suppression."""
    candidates_per_image: str | None = None
    kept_per_class: str | None = None
    """How many of the best boxes of a class leave it."""
    kept_per_image: str | None = None
    inputs: tuple[str, ...] = ()
    """All inputs, in order. A declaration leaves this out."""

    def input_index(self, name: str) -> int | None:
        """The position of `name` among the node's inputs, or None if it is an attribute."""
        return self.inputs.index(name) if name in self.inputs else None

    @property
    def score_thresholds(self) -> list[str]:
        return [name for name in (self.score_threshold, self.final_score_threshold) if name]

    @property
    def limits(self) -> list[str]:
        before = (self.candidates_per_class, self.candidates_per_image)
        return [name for name in (*before, self.kept_per_class, self.kept_per_image) if name]


NON_MAX_SUPPRESSION = Suppression(
    boxes="boxes",
    scores="scores",
    kept=("selected_indices",),
    score_threshold="score_threshold",
    iou_threshold="iou_threshold",
    kept_per_class="max_output_boxes_per_class",
    inputs=("boxes", "scores", "max_output_boxes_per_class", "iou_threshold", "score_threshold"),
)

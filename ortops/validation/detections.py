"""What a model found in one image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ortops.validation.geometry import Boxes, Geometry


@dataclass(frozen=True)
class Detections:
    """The rows of one image. Between them, the fields hold every number that the outputs have for a row."""

    shapes: tuple[Geometry, ...]
    """The first says where a detection is: its box, or its mask if it has no box."""
    scores: np.ndarray
    labels: np.ndarray
    rows: np.ndarray
    """Each one's position in the outputs."""
    class_scores: np.ndarray
    """`[rows, classes]`, of which `scores` and `labels` are the best. No columns if the model chose."""
    other_scores: np.ndarray
    """`[rows, any]`: objectness, background and the like."""
    values: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Numbers of unknown meaning, by the name of their output."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: np.ndarray) -> "Detections":
        return Detections(
            tuple(shape[chosen] for shape in self.shapes),
            self.scores[chosen],
            self.labels[chosen],
            self.rows[chosen],
            self.class_scores[chosen],
            self.other_scores[chosen],
            {name: array[chosen] for name, array in self.values.items()},
        )

    @property
    def boxes(self) -> np.ndarray:
        return self.shapes[0].bounds

    @property
    def all_scores(self) -> tuple[np.ndarray, ...]:
        return self.scores, self.class_scores, self.other_scores

    @property
    def numbers_in_a_row(self) -> int:
        """Roughly, for sizing the work."""
        tables = (self.class_scores, self.other_scores, *self.values.values())
        return 64 + sum(table[:1].size for table in tables)

    @property
    def has_boxes(self) -> bool:
        return isinstance(self.shapes[0], Boxes)

    @cached_property
    def finite(self) -> np.ndarray:
        finite = np.isfinite(self.scores) & np.isfinite(self.labels)
        return finite & np.isfinite(self.boxes).all(axis=1) if self.has_boxes else finite

    def for_drawing(self) -> "Detections":
        return replace(self, shapes=tuple(shape.for_drawing() for shape in self.shapes), values={})

    def describe(self, index: int | None, class_names: Sequence[str], label: float | None = None) -> str:
        """With the score of `label`, or else of the row's own."""
        if index is None:
            return ""
        score = self.scores[index] if label is None else self.class_scores[index, int(label)]
        label = self.labels[index] if label is None else label
        name = class_names[int(label)] if 0 <= label < len(class_names) else f"label {label:g}"
        first = self.shapes[0]
        return (
            f"{name} at {score:.4f} {(first if isinstance(first, Boxes) else Boxes(self.boxes)).text(index)}"
        )

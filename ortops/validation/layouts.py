"""Reading detections out of a model's outputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from ortops.errors import OrtopsError

Outputs = Mapping[str, np.ndarray]

MOST_DETECTIONS = 100_000
"""Per image."""

CORNERS = ("x1", "y1", "x2", "y2")
CENTRE = ("cx", "cy", "w", "h")
_BOX_FORMS = [CORNERS, ("x1", "y1", "w", "h"), CENTRE]


@dataclass(frozen=True)
class Detections:
    """Those of one image. `rows` gives each one's position in the outputs."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: np.ndarray) -> "Detections":
        return Detections(self.boxes[chosen], self.scores[chosen], self.labels[chosen], self.rows[chosen])

    @property
    def finite(self) -> np.ndarray:
        return np.isfinite(np.column_stack([self.boxes, self.scores, self.labels])).all(axis=1)


@dataclass(frozen=True)
class Layout:
    """The names of the outputs that hold detections."""

    boxes: str
    """`[M, columns]` or `[N, K, columns]`."""
    columns: Sequence[str] = CORNERS
    """x1, y1, x2, y2 or x1, y1, w, h or cx, cy, w, h; maybe score, label, image; `_` for one to skip."""
    scores: str | None = None
    labels: str | None = None
    counts: str | None = None
    """How many rows belong to each image."""
    logits: str | None = None
    """A value for each box and class, in place of scores and labels."""
    activation: Literal["softmax", "sigmoid"] = "softmax"
    """Of the logits. With softmax, the last class means no object."""

    def __post_init__(self) -> None:
        box = sorted(column for column in self.columns if column not in ("score", "label", "image", "_"))
        if box not in map(sorted, _BOX_FORMS):
            forms = " or ".join(",".join(form) for form in _BOX_FORMS)
            raise OrtopsError(
                f"columns must be {forms}, in any order, and may include score, label, image and _; "
                f"got {','.join(self.columns)}"
            )

    @property
    def outputs(self) -> list[str]:
        return [name for name in (self.boxes, self.scores, self.labels, self.logits, self.counts) if name]

    def __str__(self) -> str:
        roles = {"scores": self.scores, "labels": self.labels, "counts": self.counts}
        roles[f"logits ({self.activation})"] = self.logits
        parts = [f"{role} in {name!r}" for role, name in roles.items() if name]
        return "; ".join([f"{', '.join(self.columns)} in {self.boxes!r}", *parts])

    def read(self, outputs: Outputs) -> list[Detections]:
        """Gives the detections of each image, without the rows that only pad an output."""
        if missing := [name for name in self.outputs if name not in outputs]:
            raise OrtopsError(f"there is no output {missing[0]!r}, only {list(outputs)}")
        table = outputs[self.boxes].astype(np.float64)
        if table.size <= 1:  # Paddle writes "none" as [[-1]].
            table = np.empty((*table.shape[:-2], 0, len(self.columns)))
        if table.ndim < 2 or table.shape[-1] != len(self.columns):
            raise OrtopsError(
                f"{self.boxes!r} has shape {list(table.shape)}, not {len(self.columns)} columns"
            )
        columns = dict(zip(self.columns, table.reshape(-1, len(self.columns)).T, strict=True))
        (x1, x2), (y1, y2) = _edges(columns, "x", "w"), _edges(columns, "y", "h")
        columns |= self._other_columns(outputs, len(x1))
        scores, labels = columns.get("score", np.ones_like(x1)), columns.get("label", np.zeros_like(x1))
        every = Detections(np.column_stack([x1, y1, x2, y2]), scores, labels, np.arange(len(x1)))
        real = ~every.finite | ((scores != 0) & (labels != -1))
        return [every[rows[real[rows]]] for rows in self._rows_by_image(outputs, table, columns)]

    def rows_of(self, name: str, outputs: Outputs) -> np.ndarray | None:
        """Another output, indexed by `Detections.rows`, if it has an entry for each box."""
        leading, array = outputs[self.boxes].shape[:-1], outputs[name]
        if array.shape[: len(leading)] != leading:
            return None
        return array.reshape(math.prod(leading), *array.shape[len(leading) :])

    def _other_columns(self, outputs: Outputs, rows: int) -> dict[str, np.ndarray]:
        columns = {}
        for column, name in (("score", self.scores), ("label", self.labels)):
            if name:
                columns[column] = outputs[name].astype(np.float64).ravel()
        if self.logits:
            logits = outputs[self.logits].astype(np.float64).reshape(-1, outputs[self.logits].shape[-1])
            with np.errstate(invalid="ignore"):
                softmax = self.activation == "softmax"
                chances = special.softmax(logits, axis=1)[:, :-1] if softmax else special.expit(logits)
            columns |= {"score": chances.max(axis=1), "label": chances.argmax(axis=1).astype(np.float64)}
        for column, values in columns.items():
            if len(values) != rows:
                raise OrtopsError(f"there are {len(values)} {column}s for {rows} boxes")
        return columns

    def _rows_by_image(self, outputs: Outputs, table: np.ndarray, columns: Outputs) -> list[np.ndarray]:
        rows = np.arange(table.size // len(self.columns))
        if "image" in columns:
            # A negative index ends the list.
            images = columns["image"][: np.argmax(np.append(columns["image"], -1) < 0)]
            if not (is_whole(images) and images.max(initial=0) < 2**16):
                raise OrtopsError(f"the image column of {self.boxes!r} does not hold positions in a batch")
            return np.split(np.argsort(images, kind="stable"), np.bincount(images.astype(int)).cumsum()[:-1])
        batch = list(rows.reshape(len(table), -1)) if table.ndim > 2 and len(table) else [rows]
        if not self.counts:
            return batch
        counts = outputs[self.counts].ravel()
        if is_whole(counts) and (counts >= 0).all():
            if table.ndim == 2 and counts.sum() == len(rows):
                return np.split(rows, np.cumsum(counts[:-1], dtype=int))
            if len(counts) == len(batch) and counts.max() <= len(batch[0]):
                return [image[: int(count)] for image, count in zip(batch, counts, strict=True)]
        raise OrtopsError(f"the counts {counts.tolist()} do not fit boxes of shape {list(table.shape)}")


def _edges(columns: Outputs, axis: str, extent: str) -> tuple[np.ndarray, np.ndarray]:
    if extent not in columns:
        return columns[f"{axis}1"], columns[f"{axis}2"]
    low = columns[f"{axis}1"] if f"{axis}1" in columns else columns[f"c{axis}"] - columns[extent] / 2
    return low, low + columns[extent]


def is_whole(values: np.ndarray) -> bool:
    return bool((np.isfinite(values) & (values == np.round(values))).all())

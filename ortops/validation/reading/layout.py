"""Which of a model's outputs, and which of their columns, hold what."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal

import numpy as np

from ortops.errors import OrtopsError

Outputs = Mapping[str, np.ndarray]
Names = str | tuple[str, ...]
"""An output, or one for each level of a feature pyramid."""

CORNERS = ("x1", "y1", "x2", "y2")
CENTRE = ("cx", "cy", "w", "h")
GRID_OFFSETS = ("dx", "dy", "logw", "logh")
"""From an anchor's cell, in strides, as YOLOX gives them."""
DISTRIBUTION = "distribution"
"""Logits of the distance from an anchor to each of the four sides, in strides, as PicoDet gives them."""

_BOX_FORMS = [CORNERS, ("x1", "y1", "w", "h"), CENTRE, GRID_OFFSETS]
_ONCE = ("angle", "degrees", "score", "label", "objectness", "image")
_REPEATED = ("class", "coefficient", "keypoint", "point", "_", "ignore")
_WIDTHS = {"keypoint": 3, "point": 2}


@dataclass(frozen=True)
class Layout:
    """The names of the outputs that hold detections. What is left at None is found from the outputs."""

    boxes: Names | None = None
    """A table with a row for each detection or anchor. None for a model that gives only masks."""
    columns: Sequence[str] = CORNERS
    """Those of `boxes`. `class*80` stands for 80 columns; the manual lists the names."""
    scores: Names | None = None
    """One for each row, or one for each row and class."""
    labels: str | None = None
    counts: str | None = None
    """How many rows belong to each image."""
    logits: str | None = None
    """A value for each row and class, in place of scores and labels."""
    activation: Literal["softmax", "sigmoid"] = "softmax"
    """Of the logits. With softmax, the last class means no object."""
    masks: str | None = None
    """A mask for each row, or the prototypes that `coefficient` columns mix."""
    keypoints: str | None = None
    """For each row and keypoint an x, a y and maybe a confidence."""
    rows: Literal["list", "anchors"] | None = None
    """The order of a list means nothing. Anchors are compared in place."""
    transposed: bool | None = None
    """Whether `boxes` is `[images, columns, rows]`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", tuple(_expanded(self.columns)))
        box = sorted(column for column in self.columns if column not in (*_ONCE, *_REPEATED))
        is_box = box in map(sorted, _BOX_FORMS) or (set(box) == {DISTRIBUTION} and len(box) % 4 == 0)
        if not is_box or any(self.columns.count(column) > 1 for column in _ONCE):
            raise OrtopsError(
                f"columns must be {' or '.join(map(','.join, _BOX_FORMS))}, in any order, and may include "
                f"one each of {', '.join(_ONCE)} and any number of {', '.join(_REPEATED)}; "
                f"got {self._columns_text}"
            )
        has = self.columns.__contains__
        for is_wrong, message in (
            (not (self.boxes or self.masks), "a layout needs boxes or masks"),
            (not self.boxes and self.columns != CORNERS, "columns have no effect without boxes"),
            (self.activation != "softmax" and not self.logits, "sigmoid has no effect without logits"),
            (self.rows not in (None, "list", "anchors"), f"rows must be list or anchors, got {self.rows!r}"),
            (
                sum(map(bool, (self.scores, self.logits, has("score"), has("class")))) > 1,
                "name the scores once",
            ),
            (
                sum(map(bool, (self.labels, self.logits, has("label"), has("class")))) > 1,
                "name the labels once",
            ),
            (sum(map(bool, (self.keypoints, has("keypoint"), has("point")))) > 1, "name the keypoints once"),
            (has("angle") and has("degrees"), "name the angle once"),
            (
                has("coefficient") and not self.masks,
                "coefficient columns need prototypes, named as the masks",
            ),
            (len(set(self.outputs)) < len(self.outputs), "an output can hold only one part of a layout"),
        ):
            if is_wrong:
                raise OrtopsError(message)

    @cached_property
    def positions(self) -> dict[str, np.ndarray]:
        """Where the table has each kind of column."""
        names = np.repeat(self.columns, [_WIDTHS.get(column, 1) for column in self.columns])
        return {name: np.flatnonzero(names == name) for name in self.columns}

    @property
    def width(self) -> int:
        return sum(map(len, self.positions.values()))

    @property
    def is_on_a_grid(self) -> bool:
        """Whether a row's position is needed to tell where its box is."""
        return "dx" in self.columns or DISTRIBUTION in self.columns

    @property
    def outputs(self) -> list[str]:
        return [name for _, names in self._parts() for name in names]

    @property
    def options(self) -> str:
        """How the command line names this layout."""
        words = [word for part, names in self._parts() for name in names for word in (f"--{part}", name)]
        words += ["--columns", self._columns_text] if self.boxes else []
        words += ["--sigmoid"] if self.activation == "sigmoid" else []
        return shlex.join([*words, "--rows", self.rows] if self.rows else words)

    def __str__(self) -> str:
        titles = {"boxes": self._columns_text.replace(",", ", "), "logits": f"logits ({self.activation})"}
        titles["masks"] = "prototypes" if "coefficient" in self.columns else "masks"
        return "; ".join(
            f"{titles.get(part, part)} in {', '.join(map(repr, names))}" for part, names in self._parts()
        )

    def _parts(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        for part in ("boxes", "scores", "labels", "counts", "logits", "masks", "keypoints"):
            if names := getattr(self, part):
                yield part, as_levels(names)

    @property
    def _columns_text(self) -> str:
        runs = [(column, len(list(run))) for column, run in groupby(self.columns)]
        return ",".join(f"{column}*{count}" if count > 1 else column for column, count in runs)


def as_levels(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _expanded(columns: Sequence[str]) -> Iterator[str]:
    for column in columns:
        repeated = re.fullmatch(r"(\w+)\*(\d{1,5})", column)
        yield from [repeated[1]] * int(repeated[2]) if repeated else [column]

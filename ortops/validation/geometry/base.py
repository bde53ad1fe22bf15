"""What every kind of shape offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np

from ortops.validation.frames import Frame
from ortops.validation.settings import Tolerances


class Geometry(ABC):
    """One shape for each detection of an image, in the model's pixels.

    Methods that take another geometry work row by row, on two of the same length.
    """

    noun: ClassVar[str]
    coco_type: ClassVar[str | None]
    """pycocotools' name for this kind of shape, if it has one."""

    @abstractmethod
    def __getitem__(self, rows: np.ndarray) -> Self: ...

    @property
    @abstractmethod
    def bounds(self) -> np.ndarray:
        """Rows (x1, y1, x2, y2)."""

    @abstractmethod
    def similarity(self, other: Self) -> np.ndarray:
        """1 for equal shapes and 0 for shapes that share nothing: IoU, or OKS for keypoints."""

    @abstractmethod
    def agrees(self, other: Self, tolerances: Tolerances) -> np.ndarray: ...

    @abstractmethod
    def outline(self, row: int) -> str:
        """An SVG path."""

    def for_drawing(self) -> Self:
        """A copy that is small enough to keep until the report is written."""
        return self

    def coco_fields(self, row: int, frame: Frame) -> dict[str, Any]:
        """The shape as in a COCO results file, in the pixels of the image file."""
        return {}


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`|a - b|`, with 0 for the same infinity or NaN on both sides, and infinity for NaN on one."""
    with np.errstate(invalid="ignore"):
        gap = np.abs(a - b)
    odd = np.isnan(gap)
    if odd.any():
        gap[odd] = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf)[odd]
    return gap


def largest(values: np.ndarray) -> np.ndarray:
    """The largest of each row, which may have any shape or be empty."""
    return values.max(axis=tuple(range(1, values.ndim)), initial=0)


def points_text(points: Iterable[np.ndarray]) -> list[str]:
    """The finite points, as SVG writes them."""
    return [f"{x:.2f},{y:.2f}" for x, y in points if np.isfinite([x, y]).all()]

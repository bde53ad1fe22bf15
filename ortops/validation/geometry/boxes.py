"""Upright and rotated boxes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ortops.validation.frames import Frame
from ortops.validation.geometry.base import Geometry, distance, largest, points_text
from ortops.validation.settings import Tolerances


@dataclass(frozen=True)
class Boxes(Geometry):
    noun, coco_type = "box", "bbox"

    values: np.ndarray
    """Rows (x1, y1, x2, y2)."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.values[rows])

    @property
    def bounds(self) -> np.ndarray:
        return self.values

    def similarity(self, other: Self) -> np.ndarray:
        return iou(self.values, other.values)

    def shift(self, other: Self) -> np.ndarray:
        """The largest difference in a coordinate of a corner."""
        return largest(distance(self.values, other.values))

    def agrees(self, other: Self, tolerances: Tolerances) -> np.ndarray:
        close = self.shift(other) <= tolerances.box
        return close | (self.similarity(other) >= tolerances.iou) if tolerances.iou else close

    def outline(self, row: int) -> str:
        corners = points_text(self._corners(row))
        return f"M{' '.join(corners)}Z" if len(corners) == 4 else ""

    def text(self, row: int) -> str:
        return f"[{', '.join(f'{value:.2f}' for value in self.values[row])}]"

    def coco_fields(self, row: int, frame: Frame) -> dict[str, Any]:
        low, high = frame.to_picture(self.values[row].reshape(2, 2))
        return {"bbox": [*low.tolist(), *(high - low).tolist()]}

    def _corners(self, row: int) -> np.ndarray:
        return self.values[row, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)


@dataclass(frozen=True)
class RotatedBoxes(Boxes):
    """`values` are rows (cx, cy, w, h, angle). The angle is in radians, and turns x towards y."""

    noun, coco_type = "rotated box", None  # type: ignore[assignment]

    @cached_property
    def corners(self) -> np.ndarray:
        return _corners_of(self.values)

    @property
    def bounds(self) -> np.ndarray:
        return np.hstack([self.corners.min(axis=1), self.corners.max(axis=1)])

    def similarity(self, other: Self) -> np.ndarray:
        return rotated_iou(self.values, other.values)

    def shift(self, other: Self) -> np.ndarray:
        # A quarter turn with the sides swapped is the same box, starting from another corner.
        turns = [largest(distance(self.corners, np.roll(other.corners, turn, axis=1))) for turn in range(4)]
        return np.min(turns, axis=0)

    def text(self, row: int) -> str:
        x, y, width, height, angle = self.values[row]
        return f"[{x:.2f}, {y:.2f}, {width:.2f}×{height:.2f}, {np.degrees(angle):.2f}°]"

    def coco_fields(self, row: int, frame: Frame) -> dict[str, Any]:
        return {}

    def _corners(self, row: int) -> np.ndarray:
        return self.corners[row]


def iou(a: np.ndarray, b: np.ndarray, offset: float = 0) -> np.ndarray:
    """Intersection over union of broadcast boxes. `offset` is 1 where edge pixels count as inside."""

    def area(x1: np.ndarray, y1: np.ndarray, x2: np.ndarray, y2: np.ndarray) -> np.ndarray:
        return np.maximum(x2 - x1 + offset, 0) * np.maximum(y2 - y1 + offset, 0)

    a, b = np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0)
    common = area(
        np.maximum(a[0], b[0]), np.maximum(a[1], b[1]), np.minimum(a[2], b[2]), np.minimum(a[3], b[3])
    )
    return common / np.fmax(area(*a) + area(*b) - common, 1e-30)


def rotated_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of two lists of rotated boxes, row by row.

    Seen along its own axes, `b` is upright. Clamping the outline of `a` to it flattens whatever lies outside
    onto its edges, so the clamped outline encloses just the shared area.
    """
    starts = _turned(_corners_of(a) - b[:, None, :2], -b[:, 4])
    edges = np.roll(starts, -1, axis=1) - starts
    half = np.maximum(b[:, None, 2:4], 0) / 2
    # An edge bends where it crosses one of the four lines that bound `b`.
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = np.concatenate([(half - starts) / edges, (-half - starts) / edges], axis=2)
    steps = np.sort(np.pad(np.nan_to_num(crossings).clip(0, 1), [(0, 0), (0, 0), (1, 0)]), axis=2)
    outline = starts[:, :, None] + steps[..., None] * edges[:, :, None]
    x, y = np.moveaxis(outline.reshape(-1, 20, 2).clip(-half, half), 2, 0)
    areas = [np.maximum(box[:, 2:4], 0).prod(axis=1) for box in (a, b)]
    common = np.abs((x * np.roll(y, -1, axis=1) - y * np.roll(x, -1, axis=1)).sum(axis=1)) / 2
    common = np.minimum(common, np.minimum(*areas))
    return common / np.fmax(areas[0] + areas[1] - common, 1e-30)


def _corners_of(boxes: np.ndarray) -> np.ndarray:
    upright = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * boxes[:, None, 2:4] / 2
    return _turned(upright, boxes[:, 4]) + boxes[:, None, :2]


def _turned(points: np.ndarray, angles: np.ndarray) -> np.ndarray:
    cos, sin, x, y = np.cos(angles)[:, None], np.sin(angles)[:, None], points[..., 0], points[..., 1]
    return np.stack([x * cos - y * sin, x * sin + y * cos], axis=2)

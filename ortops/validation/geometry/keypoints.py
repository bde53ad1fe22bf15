"""Keypoints, such as the joints of a person."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ortops.validation.frames import Frame
from ortops.validation.geometry.base import Geometry, distance, largest, points_text
from ortops.validation.settings import Tolerances

# How far COCO's annotators disagree on each of a person's 17 keypoints, as a share of the person's size.
_PERSON_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
_VISIBLE = 0.5


def sigmas(count: int) -> np.ndarray:
    """The constants of OKS: COCO's for 17 keypoints, and their mean for any other number."""
    return _PERSON_SIGMAS if count == len(_PERSON_SIGMAS) else np.full(count, _PERSON_SIGMAS.mean())


@dataclass(frozen=True)
class Keypoints(Geometry):
    noun, coco_type = "keypoints", "keypoints"

    points: np.ndarray
    """`[rows, keypoints, 2]`."""
    confidences: np.ndarray
    """`[rows, keypoints]`."""
    sizes: np.ndarray
    """The square root of the area of each row's box."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.points[rows], self.confidences[rows], self.sizes[rows])

    @property
    def bounds(self) -> np.ndarray:
        return np.hstack([self.points.min(axis=1), self.points.max(axis=1)])

    def similarity(self, other: Self) -> np.ndarray:
        """Object keypoint similarity (OKS), over the keypoints that either side sees."""
        spread = 2 * sigmas(self.points.shape[1])
        each = np.exp(-((self._relative_shifts(other) / spread) ** 2) / 2)
        seen = self._seen(other)
        return np.where(seen.any(axis=1), (each * seen).sum(axis=1) / np.maximum(seen.sum(axis=1), 1), 1)

    def agrees(self, other: Self, tolerances: Tolerances) -> np.ndarray:
        close = largest(distance(self.points, other.points)) <= tolerances.box
        if tolerances.iou:
            # OKS is a mean, so by itself it would let one keypoint go anywhere.
            stays_near = largest(self._relative_shifts(other) * self._seen(other)) <= 1 - tolerances.iou
            close |= stays_near & (self.similarity(other) >= tolerances.iou)
        return close & (largest(distance(self.confidences, other.confidences)) <= tolerances.score)

    def outline(self, row: int) -> str:
        """Lines of no length, which a round pen draws as dots."""
        seen = self.points[row, self.confidences[row] >= _VISIBLE]
        return "".join(f"M{point}h0" for point in points_text(seen))

    def coco_fields(self, row: int, frame: Frame) -> dict[str, Any]:
        points = frame.to_picture(self.points[row])
        return {"keypoints": np.column_stack([points, np.ones(len(points))]).ravel().tolist()}

    def _relative_shifts(self, other: Self) -> np.ndarray:
        return (
            np.linalg.norm(distance(self.points, other.points), axis=2) / np.fmax(other.sizes, 1e-9)[:, None]
        )

    def _seen(self, other: Self) -> np.ndarray:
        return np.maximum(self.confidences, other.confidences) >= _VISIBLE

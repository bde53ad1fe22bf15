"""Instance masks, given whole or as mixtures of prototypes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from PIL import Image
from scipy import ndimage, special

from ortops.validation.frames import Frame
from ortops.validation.geometry.base import Geometry, distance
from ortops.validation.settings import Tolerances

_LONGEST_DRAWN_SIDE = 200
_NEIGHBOURS = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Masks(Geometry):
    """Each mask is made only when it is needed, since all of them together can take gigabytes."""

    noun, coco_type = "mask", "segm"

    maps: np.ndarray
    """`[maps, height, width]`: the masks, or their prototypes."""
    selection: np.ndarray
    """For each row the position of its map, or its coefficients of the prototypes."""
    windows: np.ndarray
    """For each row the box (x1, y1, x2, y2) that its map covers."""
    are_logits: bool
    crops: np.ndarray | None = None
    """For each row a box outside which its mask is empty."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        crops = None if self.crops is None else self.crops[rows]
        return replace(self, selection=self.selection[rows], windows=self.windows[rows], crops=crops)

    def __len__(self) -> int:
        return len(self.selection)

    @property
    def is_mixed(self) -> bool:
        return self.selection.ndim == 2

    def probabilities(self, row: int) -> np.ndarray:
        chosen = self.selection[row]
        values = np.tensordot(chosen, self.maps, 1) if self.is_mixed else self.maps[chosen].astype(np.float32)
        return special.expit(values) if self.are_logits else values

    def pixels(self, row: int, probabilities: np.ndarray | None = None) -> np.ndarray:
        inside = (self.probabilities(row) if probabilities is None else probabilities) > 0.5
        if self.crops is not None:
            x1, y1, x2, y2 = self.crops[row]
            x, y = self._cell_centres(row)
            inside &= ((y1 <= y) & (y <= y2))[:, None] & (x1 <= x) & (x <= x2)
        return inside

    @cached_property
    def bounds(self) -> np.ndarray:
        bounds = np.zeros((len(self), 4))
        for row in range(len(self)):
            pixels, (x, y) = self.pixels(row), self._cell_centres(row)
            if pixels.any():
                x, y = x[pixels.any(axis=0)], y[pixels.any(axis=1)]
                bounds[row] = np.add(
                    [x[0], y[0], x[-1], y[-1]], np.outer([-0.5, 0.5], self._cell(row)).ravel()
                )
        return bounds

    def similarity(self, other: Self) -> np.ndarray:
        if self.maps.shape[1:] != other.maps.shape[1:]:
            return np.zeros(len(self))
        return np.array([_iou(self.pixels(row), other.pixels(row)) for row in range(len(self))])

    def agrees(self, other: Self, tolerances: Tolerances) -> np.ndarray:
        if self.maps.shape[1:] != other.maps.shape[1:]:
            return np.zeros(len(self), bool)
        return np.array([self._row_agrees(row, other, tolerances) for row in range(len(self))], bool)

    def _row_agrees(self, row: int, other: Self, tolerances: Tolerances) -> bool:
        ours, theirs = self.probabilities(row), other.probabilities(row)
        gap = distance(ours, theirs).max(initial=0)
        if gap <= tolerances.score or gap == np.inf:
            return bool(gap <= tolerances.score)
        # The boxes are compared on their own, so one of them crops both masks.
        a, b = other.pixels(row, ours), other.pixels(row, theirs)
        if tolerances.iou and _iou(a, b) >= tolerances.iou:
            return True
        # A model that rounds its masks to 0 and 1 turns the least error into whole pixels at their edge.
        # Those may differ as long as the edge moves, on average, no more than a box may.
        is_rounded = all(np.isin(each, (0, 1)).all() for each in (ours, theirs))
        edge = ndimage.binary_dilation(b, _NEIGHBOURS) & ~ndimage.binary_erosion(b, _NEIGHBOURS)
        allowed = max(edge.sum() / 2 * tolerances.box / max(self._cell(row).max(), 1e-9), tolerances.box > 0)
        changed = a != b
        return bool((is_rounded or tolerances.iou) and not changed[~edge].any() and changed.sum() <= allowed)

    def for_drawing(self) -> Self:
        step = -(-max(self.maps.shape[1:]) // _LONGEST_DRAWN_SIDE) or 1
        coarse = self.maps[:, ::step, ::step]
        if self.is_mixed:
            return replace(self, maps=coarse.copy())
        pixels = coarse[self.selection] > (0 if self.are_logits else 0.5)
        return replace(self, maps=pixels, selection=np.arange(len(self)), are_logits=False)

    def outline(self, row: int) -> str:
        """The edges between cells, joined into straight runs."""
        cell, origin = self._cell(row), self.windows[row, :2]
        if not np.isfinite(self.windows[row]).all():
            return ""
        pixels, runs = np.pad(self.pixels(row), 1), []
        for command, axis, lines in (("h", 0, pixels), ("v", 1, pixels.T)):
            changes = np.diff((lines[1:] != lines[:-1]).astype(int), axis=1)
            for (line, start), (_, end) in zip(
                np.argwhere(changes > 0), np.argwhere(changes < 0), strict=True
            ):
                x, y = origin + cell * ((line, start) if axis else (start, line))
                runs.append(f"M{x:.1f},{y:.1f}{command}{(end - start) * cell[axis]:.1f}")
        return "".join(runs)

    def coco_fields(self, row: int, frame: Frame) -> dict[str, Any]:
        from pycocotools import mask

        low, high = frame.to_picture(self.windows[row].reshape(2, 2))
        cells = np.array(self.maps.shape[:0:-1]) / np.fmax(high - low, 1e-9)
        inverse = (cells[0], 0, -low[0] * cells[0], 0, cells[1], -low[1] * cells[1])
        width, height = map(int, frame.picture_size)
        stretched = Image.fromarray(self.probabilities(row).astype(np.float32)).transform(
            (width, height), Image.Transform.AFFINE, inverse, Image.Resampling.BILINEAR
        )
        crop = None if self.crops is None else frame.to_picture(self.crops[row].reshape(2, 2)).reshape(1, 4)
        pasted = Masks(
            np.asarray(stretched)[None], np.array([0]), np.array([[0, 0, width, height]]), False, crop
        )
        return {"segmentation": mask.encode(np.asfortranarray(pasted.pixels(0), np.uint8))}

    def _cell(self, row: int) -> np.ndarray:
        """The width and height of one cell of a map."""
        return (self.windows[row, 2:] - self.windows[row, :2]) / self.maps.shape[:0:-1]

    def _cell_centres(self, row: int) -> list[np.ndarray]:
        axes = zip(self.windows[row, :2], self._cell(row), self.maps.shape[:0:-1], strict=True)
        return [start + (np.arange(count) + 0.5) * cell for start, cell, count in axes]


def _iou(a: np.ndarray, b: np.ndarray) -> float:
    union = np.count_nonzero(a | b)
    return np.count_nonzero(a & b) / union if union else 1.0

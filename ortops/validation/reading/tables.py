"""Reading detections out of a model's outputs, by a layout."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ortops.errors import OrtopsError
from ortops.validation.detections import Detections
from ortops.validation.frames import Frame, Frames
from ortops.validation.geometry import Boxes, Geometry, Keypoints, Masks, RotatedBoxes
from ortops.validation.reading import grids
from ortops.validation.reading.layout import DISTRIBUTION, GRID_OFFSETS, Layout, Names, Outputs, as_levels
from ortops.validation.tensors import is_whole

# Mask R-CNN's masks before they are pasted into the picture.
_SIZES_OF_MASKS_IN_BOXES = [(14, 14), (28, 28), (56, 56)]
_MOST_IMAGES = 2**16


@dataclass(frozen=True)
class Reading:
    """A layout, and what the reference's values say about it. Both models are read in this one way."""

    layout: Layout
    is_relative: bool = False
    """Coordinates go from 0 to 1."""
    is_filtered: bool = True
    """The model itself drops weak rows, so each row that is left is a detection."""
    background: int | None = None
    """The column of the class scores that means no object."""
    has_mask_logits: bool = False
    trusts_padding: bool = True
    """If False, a row that holds a box is compared even though it is marked as padding."""
    attached: Sequence[str] = ()
    """Outputs of unknown meaning with an entry for each row."""

    @property
    def outputs(self) -> list[str]:
        return [*self.layout.outputs, *self.attached]

    def __str__(self) -> str:
        notes = {
            "coordinates from 0 to 1": self.is_relative,
            "anchors, compared in place": self.layout.rows == "anchors",
            "boxes in the padding count too": not self.trusts_padding,
            f"{', '.join(map(repr, self.attached))} follow the rows": self.attached,
        }
        return "; ".join([str(self.layout), *(note for note, holds in notes.items() if holds)])


class Table:
    """One model's outputs for one run, as rows. Each part is worked out when it is first needed."""

    def __init__(self, reading: Reading, outputs: Outputs, frames: Frames) -> None:
        if missing := [name for name in reading.outputs if name not in outputs]:
            raise OrtopsError(f"there is no output {missing[0]!r}, only {list(outputs)}")
        self.reading, self.layout, self.outputs, self.frames = reading, reading.layout, outputs, frames
        table = self._read_table()
        self.shape = table.shape[:-1]
        """That of an output with one number for each row."""
        self.size = math.prod(self.shape)
        self.cells = table.reshape(self.size, table.shape[-1])

    @classmethod
    def if_readable(cls, reading: Reading, outputs: Outputs, frames: Frames) -> "Table | None":
        with suppress(OrtopsError):
            table = cls(reading, outputs, frames)
            table.rows_by_image  # noqa: B018  (It raises if the scores, labels or counts do not fit.)
            return table
        return None

    @cached_property
    def images(self) -> list[Detections]:
        """The detections of each image, without the rows that only pad an output."""
        return [self._detections(image, rows) for image, rows in enumerate(self.rows_by_image)]

    @cached_property
    def rows_by_image(self) -> list[np.ndarray]:
        return [rows[~self.is_padding[rows]] for rows in self._slots]

    @cached_property
    def is_padding(self) -> np.ndarray:
        if self.layout.rows == "anchors":
            return np.zeros(self.size, bool)
        scores, labels = self.scores, self.labels
        is_marked = np.isin(scores, (0, -1, -np.inf)) | (labels == -1) | ~self._is_counted
        is_marked |= ~np.isfinite(scores) & ~self.holds_a_box
        if self.class_scores.size:  # Such a row has a score of 0 only because its logits are low.
            is_marked = ~self._is_counted
        return is_marked if self.reading.trusts_padding else is_marked & ~self.holds_a_box

    @cached_property
    def holds_a_box(self) -> np.ndarray:
        sides = self.corners[:, 2:] - self.corners[:, :2]
        return (np.isfinite(sides) & (sides > 0)).all(axis=1)

    @cached_property
    def miscounts(self) -> list[int]:
        """By how much the count of each image exceeds its detections."""
        if not self.layout.counts:
            return []
        counts = self.outputs[self.layout.counts].ravel()
        return [int(count) - len(rows) for count, rows in zip(counts, self.rows_by_image, strict=True)]

    def entries(self, name: str) -> np.ndarray:
        """An output that has an entry for each row, indexed by row."""
        array = self.outputs[name]
        if not self.fits(array):
            raise OrtopsError(f"{name!r} has shape {list(array.shape)}, for rows of shape {list(self.shape)}")
        return array.reshape(self.size, *array.shape[len(self.shape) :])

    def fits(self, array: np.ndarray) -> bool:
        return array.shape[: len(self.shape)] == self.shape

    def column(self, name: str) -> np.ndarray:
        """All columns of that name, which may be none."""
        return self.cells[:, self.layout.positions.get(name, [])]

    @property
    def scores(self) -> np.ndarray:
        return self._scoring[0]

    @property
    def labels(self) -> np.ndarray:
        return self._scoring[1]

    @property
    def class_scores(self) -> np.ndarray:
        return self._scoring[2]

    @cached_property
    def corners(self) -> np.ndarray:
        """Rows (x1, y1, x2, y2) in the model's units, before any rotation."""
        if not self.layout.boxes:
            return np.zeros((self.size, 4))
        if self.layout.is_on_a_grid:
            return self._decoded_corners()

        def pair(*names: str) -> np.ndarray:
            return np.hstack([self.column(name) for name in names]).astype(np.float64)

        if "x2" in self.layout.columns:
            return pair("x1", "y1", "x2", "y2")
        low = pair("x1", "y1") if "x1" in self.layout.columns else pair("cx", "cy") - pair("w", "h") / 2
        return np.hstack([low, low + pair("w", "h")])

    def _read_table(self) -> np.ndarray:
        layout = self.layout
        if not layout.boxes:
            masks = self.outputs[layout.masks or ""]
            return np.empty((*masks.shape[:-2], 0))
        table = self._joined(layout.boxes)
        if table.size <= 1 and table.shape[-1:] != (layout.width,):  # Paddle writes "none" as [[-1]].
            return np.empty((*table.shape[:-2], 0, layout.width))
        if table.ndim == 3 and (layout.transposed or table.shape[2] != layout.width == table.shape[1]):
            table = table.swapaxes(1, 2)
        if table.ndim < 2 or table.shape[-1] != layout.width:
            raise OrtopsError(f"{layout.boxes!r} has shape {list(table.shape)}, not {layout.width} columns")
        return table

    def _joined(self, names: Names) -> np.ndarray:
        levels = [_as_float(self.outputs[name]) for name in as_levels(names)]
        if len(levels) > 1 and any(level.shape[::2] != levels[0].shape[::2] for level in levels):
            raise OrtopsError(f"the levels {names} differ in more than their number of anchors")
        return np.concatenate(levels, axis=1) if len(levels) > 1 else levels[0]

    def _decoded_corners(self) -> np.ndarray:
        size = self.frames.tensor_size
        strides = grids.find_strides(size, self.shape[-1])
        if not (size and strides):
            raise OrtopsError(f"{self.shape[-1]} anchors fill no common feature pyramid at the input's size")
        cells = np.tile(grids.anchor_cells(size, strides), (math.prod(self.shape[:-1]), 1))
        places, stride = cells[:, :2], cells[:, 2:]
        if DISTRIBUTION in self.layout.columns:
            chances = special.softmax(self.column(DISTRIBUTION).reshape(self.size, 4, -1), axis=2)
            reach = chances @ np.arange(chances.shape[2])
            return (np.tile(places + 0.5, 2) + reach * [-1, -1, 1, 1]) * stride
        offsets = np.hstack([self.column(name) for name in GRID_OFFSETS]).astype(np.float64)
        centres, half = places + offsets[:, :2], np.exp(offsets[:, 2:]) / 2
        return np.hstack([centres - half, centres + half]) * stride

    @cached_property
    def _scoring(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The scores, labels, class scores and other scores."""
        layout, background = self.layout, self.reading.background
        given = np.hstack([self.column("score"), self.column("class")])
        if layout.scores:
            given = self._per_row(layout.scores, "scores")
        elif layout.logits and layout.activation == "softmax":
            given, background = special.softmax(self._per_row(layout.logits, "logits"), axis=1), -1
        elif layout.logits:
            given = special.expit(self._per_row(layout.logits, "logits"))
        others = self.column("objectness")
        if others.shape[1]:
            given, others = given * others if given.shape[1] else others, np.hstack([others, given])
        if background is not None and given.shape[1] > 1:
            others = np.hstack([others, given[:, [background]]])
            given = given.copy()
            given[:, background] = 0
        labels = self._per_row(layout.labels, "labels") if layout.labels else self.column("label")
        if labels.shape[1] > 1:
            raise OrtopsError(f"there are {labels.size} labels for {self.size} boxes")
        scores = given.max(axis=1).astype(np.float64) if given.shape[1] else np.ones(self.size)
        if given.shape[1] > 1 or layout.logits or "class" in layout.columns:
            best = labels[:, 0] if labels.size else given.argmax(axis=1)
            if labels.size:  # The model's own choice must agree too.
                return scores, best.astype(np.float64), given[:, :0], np.hstack([others, given])
            return scores, best.astype(np.float64), given, others
        return scores, labels[:, 0] if labels.shape[1] else np.zeros(self.size), given[:, :0], others

    def _per_row(self, names: Names, what: str) -> np.ndarray:
        """`[rows, values]`, from an output whose values come last or before the rows."""
        array = self._joined(names)
        if array.size == self.size:
            return array.reshape(self.size, 1)
        if array.shape[:-1] != self.shape and array.shape[:-2] + array.shape[-1:] == self.shape:
            array = array.swapaxes(-1, -2)
        if array.shape[:-1] != self.shape:
            raise OrtopsError(f"there are {array.size} {what} for {self.size} boxes")
        return array.reshape(self.size, array.shape[-1])

    @cached_property
    def _slots(self) -> list[np.ndarray]:
        """The rows that each image has, with its padding."""
        rows = np.arange(self.size)
        if "image" in self.layout.columns:
            images = np.where(self._is_counted, self.column("image")[:, 0], 0)
            if not (is_whole(images) and images.max(initial=0) < _MOST_IMAGES):
                raise OrtopsError(f"the image column of {self.layout.boxes!r} holds no positions in a batch")
            return np.split(np.argsort(images, kind="stable"), np.bincount(images.astype(int)).cumsum()[:-1])
        if self.layout.counts and len(self.shape) == 1 and self._counts.sum() == self.size:
            return np.split(rows, np.cumsum(self._counts[:-1]))
        has_batch = len(self.shape) > 1 and self.shape[0]
        return list(rows.reshape(self.shape[0], self.size // self.shape[0])) if has_batch else [rows]

    @cached_property
    def _counts(self) -> np.ndarray:
        counts = self.outputs[self.layout.counts or ""].ravel()
        images = self.shape[0] if len(self.shape) > 1 else 1
        if is_whole(counts) and (counts >= 0).all():
            covers_all = len(self.shape) == 1 and counts.sum() == self.size
            if covers_all or (len(counts) == images > 0 and counts.max() <= self.size // images):
                return counts.astype(int)
        shape = [*self.shape, self.layout.width]
        raise OrtopsError(f"the counts {counts.tolist()} do not fit boxes of shape {shape}")

    @cached_property
    def _is_counted(self) -> np.ndarray:
        if "image" in self.layout.columns:  # The first row without an image ends the list.
            return np.logical_and.accumulate(self.column("image")[:, 0] >= 0)
        counted = np.ones(self.size, bool)
        if self.layout.counts:
            for rows, count in zip(self._slots, self._counts, strict=True):
                counted[rows[count:]] = False
        return counted

    def _detections(self, image: int, rows: np.ndarray) -> Detections:
        frame = self.frames[image]
        unit = frame.unit if self.reading.is_relative else np.ones(2)
        corners = self.corners[rows] * np.tile(unit, 2)
        shapes = [
            self._boxes(rows, corners),
            self._masks(image, rows, corners, frame),
            self._keypoints(rows, corners, unit),
        ]
        values = {name: self.entries(name)[rows] for name in self.reading.attached}
        if "_" in self.layout.columns:
            values[str(self.layout.boxes)] = self.column("_")[rows]
        scores, labels, class_scores, other_scores = (each[rows] for each in self._scoring)
        found = tuple(shape for shape in shapes if shape is not None)
        return Detections(found, scores, labels, rows, class_scores, other_scores, values)

    def _boxes(self, rows: np.ndarray, corners: np.ndarray) -> Geometry | None:
        angles = np.hstack([self.column("angle"), np.radians(self.column("degrees"))])[rows]
        if angles.shape[1]:
            low, high = corners[:, :2], corners[:, 2:]
            return RotatedBoxes(np.hstack([(low + high) / 2, high - low, angles]))
        return Boxes(corners) if self.layout.boxes else None

    def _masks(self, image: int, rows: np.ndarray, corners: np.ndarray, frame: Frame) -> Geometry | None:
        if not self.layout.masks:
            return None
        maps = self.outputs[self.layout.masks]
        whole_tensor = np.tile([0, 0, *frame.extent], (len(rows), 1))
        if "coefficient" in self.layout.columns:
            coefficients = self.column("coefficient")[rows]
            if maps.ndim != 4 or maps.shape[:2] != (len(self._slots), coefficients.shape[1]):
                raise OrtopsError(f"the prototypes {self.layout.masks!r} do not fit the coefficients")
            return Masks(_as_float(maps[image]), coefficients, whole_tensor, True, corners)
        maps = self.entries(self.layout.masks)
        if maps.ndim < 3 or math.prod(maps.shape[1:-2]) != 1:
            raise OrtopsError(f"{self.layout.masks!r} does not hold one mask for each row")
        size = maps.shape[-2:]
        is_in_box = self.layout.boxes and size in _SIZES_OF_MASKS_IN_BOXES and size != self.frames.tensor_size
        windows = corners if is_in_box and not self.reading.has_mask_logits else whole_tensor
        return Masks(maps.reshape(self.size, *size), rows, windows, self.reading.has_mask_logits)

    def _keypoints(self, rows: np.ndarray, corners: np.ndarray, unit: np.ndarray) -> Geometry | None:
        if self.layout.keypoints:
            table = _as_float(self.entries(self.layout.keypoints))[rows]
            if table.ndim != 3 or table.shape[2] not in (2, 3) or not table.shape[1]:
                raise OrtopsError(f"{self.layout.keypoints!r} does not hold x, y and maybe a confidence")
        elif name := next((name for name in ("keypoint", "point") if name in self.layout.columns), None):
            count = self.layout.columns.count(name)
            table = self.column(name)[rows].reshape(len(rows), count, 3 if name == "keypoint" else 2)
        else:
            return None
        confidences = table[..., 2] if table.shape[2] == 3 else np.ones(table.shape[:2])
        sizes = np.sqrt(np.abs((corners[:, 2:] - corners[:, :2]).prod(axis=1)))
        return Keypoints(table[..., :2] * unit, confidences, sizes)


def _as_float(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biufV":
        raise OrtopsError(f"an output of type {array.dtype} holds no numbers")
    is_exact_in_float32 = array.dtype.kind in "fV" and array.itemsize <= 4
    return array.astype(np.float32 if is_exact_in_float32 else np.float64, copy=False)

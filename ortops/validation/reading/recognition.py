"""Finding the layouts that fit a model's outputs. Where several fit, all are given: none is a guess."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ortops.errors import OrtopsError
from ortops.inputs.metadata import Metadata
from ortops.validation.frames import Frames
from ortops.validation.reading import evidence, grids
from ortops.validation.reading.columns import list_columns, raw_columns
from ortops.validation.reading.layout import CENTRE, CORNERS, DISTRIBUTION, Layout, Outputs
from ortops.validation.reading.tables import Reading, Table
from ortops.validation.tensors import is_float

_SMALLEST_UNNAMED_MASK = 14
_PERSON_KEYPOINTS = 17


def recognise(outputs: Outputs, frames: Frames, metadata: Metadata) -> list[Layout]:
    """The likeliest comes first. There is none if the outputs do not look like a detector's."""
    numeric = {name: array for name, array in outputs.items() if array.dtype.kind in "biufV"}
    return _Recogniser(numeric, frames, metadata).layouts()


def split_by_image(outputs: Outputs) -> list[Outputs]:
    """Some models give each image of a batch outputs of its own: boxes, labels, scores, boxes, labels..."""
    items = list(outputs.items())
    kinds = [(array.dtype, array.ndim, array.shape[1:2]) for _, array in items]
    for period in range(2, len(items) // 2 + 1):
        has_boxes = any(kind[1:] == (2, (4,)) for kind in kinds[:period])
        if has_boxes and kinds == kinds[:period] * (len(items) // period):
            return [dict(items[start : start + period]) for start in range(0, len(items), period)]
    return [outputs]


def _named(pattern: str, name: str) -> bool:
    return bool(re.search(pattern, name, re.IGNORECASE))


@dataclass(frozen=True)
class _Recogniser:
    outputs: Outputs
    frames: Frames
    metadata: Metadata

    def layouts(self) -> list[Layout]:
        if levels := self._levels():
            return [levels]
        for name in sorted(self.outputs, key=lambda name: not _named("box|det", name)):
            if not (is_float(self.outputs[name]) and self.outputs[name].ndim >= 2):
                continue
            for forms in (self._with_logits, self._boxes_alone, self._anchor_table, self._list_table):
                if layouts := self._fitting(list(forms(name))):
                    return [self._with_shapes(layout) for layout in layouts]
        return list(self._masks_alone())

    def _fitting(self, layouts: list[Layout]) -> list[Layout]:
        """Those that give boxes. A list that is all padding fits any order of columns, so it comes last."""
        fitting, empty = [], []
        for layout in map(self._with_counts, layouts):
            with suppress(OrtopsError):
                table = Table(Reading(layout), self.outputs, self.frames)
                is_used = ~table.is_padding & (table.scores != 0)
                is_blank = (np.isin(table.cells[:, :4], (0, -1)) | ~np.isfinite(table.cells[:, :4])).all(
                    axis=1
                )
                if not is_used.any() and (layout.counts or (is_blank | table.holds_a_box).all()):
                    empty.append(layout)
                elif is_used.any() and evidence.are_boxes(table.corners[is_used]):
                    fitting.append(layout)
        # Any four numbers with two of them positive pass for a centre and a size, so corners say more.
        if any("x1" in layout.columns for layout in fitting):
            fitting = [layout for layout in fitting if {"x1", "angle"} & set(layout.columns)]
        return fitting or empty[:1]

    def _others(self, *taken: str | None) -> dict[str, np.ndarray]:
        return {name: array for name, array in self.outputs.items() if name not in taken}

    def _per_row(self, name: str) -> dict[str, np.ndarray]:
        """The outputs with one number for each row of this one."""
        rows = self.outputs[name].shape[:-1]
        return {key: each for key, each in self._others(name).items() if each.shape in (rows, (*rows, 1))}

    def _find_labels(self, name: str, scores: str | None = None) -> str | None:
        whole = [
            key
            for key, values in self._per_row(name).items()
            if key != scores and values.dtype != bool and evidence.are_labels(values)
        ]
        named = [key for key in whole if _named("label|class|cls", key)]
        unnamed = [key for key in whole if not _named("score|conf|num|count|ind", key)]
        return next(iter(named + unnamed), None)

    def _prototypes(self, name: str) -> tuple[str | None, int]:
        """The output that can hold the mask prototypes for this table, and how many it holds."""
        table = self.outputs[name]
        for key, maps in self._others(name).items():
            is_stack = is_float(maps) and maps.ndim == 4 and table.ndim == 3 and len(maps) == len(table)
            is_meant = self.metadata.task == "segment" or _named("proto", key) or maps.shape[1:2] == (32,)
            if is_stack and is_meant and 0 < maps.shape[1] < min(table.shape[1:]) - 4:
                return key, maps.shape[1]
        return None, 0

    def _levels(self) -> Layout | None:
        """Class scores and distributions of distances for each level of a pyramid, as PicoDet has them."""
        by_anchors: dict[int, list[str]] = {}
        for name, array in self.outputs.items():
            if is_float(array) and array.ndim == 3:
                by_anchors.setdefault(array.shape[1], []).append(name)
        pairs = [
            sorted(names, key=lambda name: not evidence.are_scores(self.outputs[name]))
            for _, names in sorted(by_anchors.items(), reverse=True)
        ]
        if len(pairs) < 2 or any(len(pair) != 2 for pair in pairs):
            return None
        scores, boxes = zip(*pairs, strict=True)
        widths = {self.outputs[name].shape[2] for name in boxes}
        fits = len(widths) == 1 and min(widths) > 4 and min(widths) % 4 == 0
        fits &= len({self.outputs[name].shape[2] for name in scores}) == 1
        fits &= all(evidence.are_scores(self.outputs[name]) for name in scores)
        if fits and grids.find_strides(self.frames.tensor_size, sum(by_anchors)):
            return Layout(boxes, [DISTRIBUTION] * min(widths), scores)
        return None

    def _with_logits(self, name: str) -> Iterator[Layout]:
        """The DETR family: relative centres and sizes, and logits for each class."""
        boxes = self.outputs[name]
        if boxes.ndim == 3 and boxes.shape[2] == 4 and evidence.are_relative(boxes):
            for key, logits in self._others(name).items():
                fits = is_float(logits) and logits.ndim == 3 and logits.shape[:2] == boxes.shape[:2]
                can_be = not (evidence.are_scores(logits) or evidence.are_labels(logits))
                if fits and logits.size and (_named("logit", key) or can_be):
                    yield from (Layout(name, CENTRE, logits=key, activation=a) for a in _activations(logits))
                    return

    def _masks_alone(self) -> Iterator[Layout]:
        """Mask2Former and its kin: class logits and a mask for each query."""
        for name, masks in self.outputs.items():
            for key, logits in self._others(name).items():
                fits = masks.ndim == 4 and logits.ndim == 3 and masks.shape[:2] == logits.shape[:2]
                if fits and is_float(logits) and logits.size and _named("mask", name):
                    yield from (Layout(logits=key, masks=name, activation=a) for a in _activations(logits))
                    return

    def _boxes_alone(self, name: str) -> Iterator[Layout]:
        """Four columns, with the scores in another output."""
        boxes = self.outputs[name]
        if boxes.ndim > 3 or boxes.shape[-1] != 4:
            return
        # Scores that happen to be whole, as when nothing was found, must not take the labels' place.
        single = {key: each for key, each in self._per_row(name).items() if evidence.are_scores(each)}
        ranked = sorted(
            single, key=lambda key: (not _named("score|conf", key), evidence.are_labels(single[key]))
        )
        scores = next((key for key in ranked if not _named("label|class|cls", key) or len(ranked) == 1), None)
        labels = self._find_labels(name, scores) if scores else None
        for key, each in self._others(name).items():
            fits = each.ndim == boxes.ndim and boxes.shape[:-1] in (each.shape[:-1], each.shape[::2])
            if not scores and fits and each.size and evidence.are_scores(each):
                scores = key
        if scores and (labels or _named("score|conf|cls|class|prob", scores) or _named("box", name)):
            # TensorFlow's detectors put y first. They alone give their counts as floats.
            has_float_count = any(is_float(each) and each.shape == (1,) for each in self.outputs.values())
            is_tensorflows = boxes.ndim == 3 and (name == "detection_boxes" or has_float_count)
            y_first = is_tensorflows and evidence.are_relative(boxes)
            for columns in (("y1", "x1", "y2", "x2") if y_first else CORNERS, CENTRE):
                # Distances from an anchor pass for a centre and a size too, but in far smaller numbers.
                if columns != CENTRE or evidence.spread_like_centres(boxes, self.frames.tensor_size):
                    yield Layout(name, columns, scores, labels)

    def _anchor_table(self, name: str) -> Iterator[Layout]:
        """A box and a score for each class in one table, as the YOLO family has them before suppression."""
        table = self.outputs[name]
        if table.ndim != 3 or not table.size:
            return
        masks, coefficients = self._prototypes(name)
        for transposed in (True, False):
            rows = table.swapaxes(1, 2) if transposed else table
            size = self.frames.tensor_size
            for columns in raw_columns(rows, transposed, coefficients, size, self.metadata):
                yield Layout(name, columns, masks=masks, transposed=transposed)

    def _list_table(self, name: str) -> Iterator[Layout]:
        """One score and one label in each row."""
        table = self.outputs[name]
        if table.shape == (1, 1) and table.item() == -1:
            yield Layout(name, ("label", "score", *CORNERS))
        elif table.ndim <= 3 or table.shape[:-2] == (1, 1):
            masks, coefficients = self._prototypes(name)
            labels = self._find_labels(name)
            may_lack_labels = bool(labels or _named("box|det", name))
            rows = table.reshape(int(np.prod(table.shape[:-1])), table.shape[-1])
            for columns in list_columns(rows, coefficients, may_lack_labels, self.metadata):
                yield Layout(
                    name,
                    columns,
                    labels=None if "label" in columns else labels,
                    masks=masks if "coefficient" in columns else None,
                )

    def _with_counts(self, layout: Layout) -> Layout:
        if layout.logits or {"class", "image"} & set(layout.columns):
            return layout
        others = self._others(*layout.outputs)
        for name in sorted(others, key=lambda name: not _named("num|count", name)):
            counts = others[name]
            if 0 < counts.size == len(np.atleast_1d(counts)) and counts.dtype != bool:
                with suppress(OrtopsError):
                    counted = replace(layout, counts=name)
                    table = Table(Reading(counted), self.outputs, self.frames)
                    is_exact = not any(table.miscounts) and not (table.is_padding & table.holds_a_box).any()
                    if is_exact or _named("(^|_)(num|count)|_num$", name):
                        return counted
        return layout

    def _with_shapes(self, layout: Layout) -> Layout:
        """Adds the outputs that hold a mask or keypoints for each row."""
        table = Table(Reading(layout), self.outputs, self.frames)
        for name, array in self._others(*layout.outputs).items():
            if not table.fits(array):
                continue
            shape = array.shape[len(table.shape) :]
            if not layout.masks and len(shape) > 1 and np.prod(shape[:-2]) == 1 and min(shape[-2:]) > 3:
                is_large = min(shape[-2:]) >= _SMALLEST_UNNAMED_MASK
                if _named("mask|segm", name) or (
                    is_large and (array.dtype == bool or evidence.are_scores(array))
                ):
                    layout = replace(layout, masks=name)
            elif not {"keypoint", "point"} & set(layout.columns) and len(shape) == 2 and shape[1] in (2, 3):
                points = table.entries(name)[~table.is_padding]
                is_meant = _named("key|kp|point|landmark|pose", name) or shape[0] == _PERSON_KEYPOINTS
                fits = is_float(array) and shape[0] and evidence.are_scores(points[..., 2:])
                corners = table.corners[~table.is_padding]
                same_units = evidence.are_relative(points[..., :2]) == evidence.are_relative(corners)
                if is_meant and fits and same_units and not layout.keypoints:
                    layout = replace(layout, keypoints=name)
        return layout


def _activations(logits: np.ndarray) -> list[Literal["softmax", "sigmoid"]]:
    """Most queries find nothing: under softmax the last class wins them, under sigmoid no logit is high."""
    rows = logits.reshape(-1, logits.shape[-1])
    if rows.shape[1] == 1:
        return ["sigmoid"]
    last_wins = np.mean(rows.argmax(axis=1) == rows.shape[1] - 1) > 0.5
    if last_wins and np.median(rows[:, -1]) > -1:
        return ["softmax"]
    return ["sigmoid"] if not last_wins and np.median(rows.max(axis=1)) < 0 else ["sigmoid", "softmax"]

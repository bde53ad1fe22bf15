"""The ways in which one run's outputs can be read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ortops.inputs.metadata import Metadata
from ortops.validation.cuts import Selection
from ortops.validation.frames import Frames
from ortops.validation.reading import evidence, grids
from ortops.validation.reading.layout import Layout, Outputs
from ortops.validation.reading.recognition import recognise, split_by_image
from ortops.validation.reading.tables import Reading, Table
from ortops.validation.tensors import is_float

LayoutChoice = Layout | Literal["auto", "tensors"]
Readings = tuple[Reading, ...]
"""One way to read a run: a reading of all its images, or one for each if each has its own outputs."""

_MOST_QUERIES = 1000
_FEWEST_UNFILTERED_ROWS = 100
_SAMPLED_VALUES = 100_000


@dataclass(frozen=True)
class OutputReader:
    layout: LayoutChoice
    metadata: Metadata
    selection: Selection

    def readings(self, got: Outputs, want: Outputs, frames: Frames) -> list[Readings]:
        """Every way that fits, the likeliest first. An empty tuple reads all outputs as tensors."""
        if self.layout == "tensors":
            return [()]
        parts = split_by_image(want) if self.layout == "auto" else [want]
        choices = [list(self._choices({name: got[name] for name in part}, part, frames)) for part in parts]
        if not all(choices):
            return [()]
        return [tuple(each[min(n, len(each) - 1)] for each in choices) for n in range(max(map(len, choices)))]

    def _choices(self, got: Outputs, want: Outputs, frames: Frames) -> Iterator[Reading]:
        is_named = isinstance(self.layout, Layout)
        layouts = [self.layout] if isinstance(self.layout, Layout) else recognise(want, frames, self.metadata)
        telling = want
        # A reference that found nothing fits every order of columns, and tells nothing about units.
        if layouts and Table(Reading(layouts[0]), want, frames).is_padding.all():
            theirs = recognise(got, frames, self.metadata)
            if theirs and (not is_named or theirs[0].outputs == layouts[0].outputs):
                layouts, telling = layouts if is_named else theirs, got
        for layout in layouts:
            table = Table(Reading(layout), telling, frames)
            for rows in [layout.rows] if layout.rows else self._kinds_of_rows(table):
                reading = self._settled(replace(layout, rows=rows), table)
                sides = [Table.if_readable(reading, outputs, frames) for outputs in (got, want)]
                tables = [side for side in sides if side]
                others = [name for name in want if name not in layout.outputs]
                attached = [name for name in others if all(t.fits(t.outputs[name]) for t in tables)]
                yield (reading := replace(reading, attached=tuple(attached)))
                # Unless the user named them, marks of padding are a guess, which must hide no difference.
                if not is_named and any((each.is_padding & each.holds_a_box).any() for each in tables):
                    yield replace(reading, trusts_padding=False)

    def _kinds_of_rows(self, table: Table) -> list[Literal["list", "anchors"]]:
        layout, count = table.layout, table.shape[-1]
        has_classes = bool(table.class_scores.shape[1])
        is_sorted = all((np.diff(table.scores[rows]) <= 0).all() for rows in table.rows_by_image)
        fills_a_grid = any(grids.find_strides(table.frames.tensor_size, count / each) for each in (1, 3))
        if layout.is_on_a_grid or layout.transposed or (has_classes and count > _MOST_QUERIES):
            return ["anchors"]
        if layout.counts or layout.logits or "image" in layout.columns or not count:
            return ["list"]
        if has_classes and fills_a_grid:
            return ["anchors"]
        if self.selection in (Selection.TOP_K, Selection.THRESHOLD):
            return ["list"]
        if fills_a_grid or self.selection == Selection.NONE or (count > _MOST_QUERIES and not is_sorted):
            return ["anchors"]
        return (
            ["list"]
            if is_sorted or (has_classes and evidence.are_relative(table.corners))
            else ["list", "anchors"]
        )

    def _settled(self, layout: Layout, table: Table) -> Reading:
        is_unfiltered = (
            layout.rows == "anchors" or table.class_scores.shape[1] or self.selection == Selection.TOP_K
        )
        if self.selection == Selection.UNKNOWN and len(table.shape) == 2 and not layout.counts:
            is_unfiltered |= table.shape[1] >= _FEWEST_UNFILTERED_ROWS and not table.is_padding.any()
        is_real = ~table.is_padding & table.corners.any(axis=1)
        return Reading(
            layout,
            is_relative=not layout.is_on_a_grid and evidence.are_relative(table.corners[is_real]),
            is_filtered=not is_unfiltered,
            background=_background(table),
            has_mask_logits=bool(layout.masks) and _are_logits(table.outputs[layout.masks or ""]),
        )


def _background(table: Table) -> int | None:
    """Where scores come from a softmax, as in SSD, the class that wins most rows means no object."""
    scores = table.class_scores
    if table.layout.scores and scores.size and scores.shape[1] > 1:
        winners = np.bincount(scores.argmax(axis=1))
        if evidence.nearly_all(np.abs(scores.sum(axis=1) - 1) < 0.01) and winners.max() > 0.9 * len(scores):
            return int(winners.argmax())
    return None


def _are_logits(masks: np.ndarray) -> bool:
    values = masks.reshape(-1)[:: masks.size // _SAMPLED_VALUES * 2 + 1]
    return bool(is_float(masks) and values.size and np.mean((values < 0) & (values != -1)) > 0.01)

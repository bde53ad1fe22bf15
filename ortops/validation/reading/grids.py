"""The anchors of one-stage detectors, which lie on a grid for each level of a feature pyramid."""

from collections.abc import Sequence

import numpy as np

Size = tuple[int, int]

_PYRAMIDS = [(8, 16, 32), (8, 16, 32, 64), (8, 16, 32, 64, 128), (4, 8, 16, 32), (16, 32), (8, 16)]


def find_strides(size: Size | None, anchors: float) -> Sequence[int] | None:
    """Those of a common pyramid that has this many cells in an image of this size."""
    for strides in _PYRAMIDS:
        if (
            size
            and min(size) >= strides[-1]
            and sum(np.prod(_cells(size, each)) for each in strides) == anchors
        ):
            return strides
    return None


def anchor_cells(size: Size, strides: Sequence[int]) -> np.ndarray:
    """Rows (column, row, stride), level after level."""
    levels = []
    for stride in strides:
        rows, columns = np.indices(_cells(size, stride)).reshape(2, -1)
        levels.append(np.column_stack([columns, rows, np.full(len(rows), stride)]))
    return np.vstack(levels)


def _cells(size: Size, stride: int) -> Size:
    return -(-size[0] // stride), -(-size[1] // stride)

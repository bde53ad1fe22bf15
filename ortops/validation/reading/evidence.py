"""What values say about their meaning. Each test goes by most rows, so that a stray value changes nothing."""

import numpy as np

from ortops.validation.tensors import is_float, is_whole

# Coordinates from 0 to 1 overshoot where a model does not clip its boxes.
_LARGEST_RELATIVE_COORDINATE = 2
_SHARE_OF_STRAYS = 0.001
_FEWEST_WITH_A_STRAY = 3


def nearly_all(holds: np.ndarray, axis: int | None = None) -> np.ndarray:
    count = holds.size if axis is None else holds.shape[axis]
    strays = max(count >= _FEWEST_WITH_A_STRAY, _SHARE_OF_STRAYS * count)
    return np.asarray(np.count_nonzero(~holds, axis=axis) <= strays)


def without_padding(rows: np.ndarray) -> np.ndarray:
    """Padding fits any reading, and beside it the only real row would pass for a stray."""
    is_real = (np.isfinite(rows) & (rows != 0) & (rows != -1)).any(axis=1)
    return rows[is_real] if is_real.any() else rows


def are_scores(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """From 0 to 1, or a mark of padding."""
    in_range = (values >= -0.001) & (values <= 1.001)
    return nearly_all(in_range | (values == -1) | ~np.isfinite(values), axis) & is_float(values)


def are_labels(values: np.ndarray) -> bool:
    finite = values[np.isfinite(values)]
    return is_whole(finite) or bool(nearly_all(finite == np.round(finite)))


def are_relative(coordinates: np.ndarray) -> bool:
    finite = np.abs(coordinates[np.isfinite(coordinates)])
    return bool(finite.size and np.median(finite) <= _LARGEST_RELATIVE_COORDINATE)


def are_boxes(corners: np.ndarray) -> bool:
    """Clipping can flatten many of a detector's boxes, but turns few inside out."""
    sides = corners[:, 2:] - corners[:, :2]
    is_inverted, is_flat = (sides < 0).any(axis=1), (sides <= 0).any(axis=1)
    has_few_inverted = nearly_all(~is_inverted) or is_inverted.mean() <= 0.25
    return bool(has_few_inverted and is_flat.sum() <= 0.75 * len(corners))


def spread_like_centres(boxes: np.ndarray, size: tuple[int, int] | None) -> bool:
    """Whether the first two columns reach across a good part of the picture, and the next two are sizes."""
    rows = boxes.reshape(-1, boxes.shape[-1])[:, :4].astype(np.float64)
    rows = rows[np.isfinite(rows).all(axis=1) & rows.any(axis=1)]
    if not len(rows):
        return True
    reach = np.percentile(rows[:, :2], 90)
    is_within_one = nearly_all((rows >= -0.1) & (rows <= 1.1))
    return bool(nearly_all(rows[:, 2:] >= 0) and (is_within_one or reach > max(size or (0,)) / 8 + 8))

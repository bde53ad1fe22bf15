"""The orders of columns that the rows of a table can have."""

from collections.abc import Iterator

import numpy as np

from ortops.inputs.metadata import Metadata
from ortops.validation.reading import evidence, grids
from ortops.validation.reading.layout import CENTRE, CORNERS, GRID_OFFSETS

Columns = tuple[str, ...]

_LISTS = [
    ("label", "score", *CORNERS),  # PaddleDetection
    (*CORNERS, "score", "label"),  # YOLO
    (*CENTRE, "score", "label"),  # Ultralytics' RT-DETR
    ("image", "label", "score", *CORNERS),  # SSD
    ("image", *CORNERS, "label", "score"),  # YOLOv7
    (*CORNERS, "score"),  # MMDetection
    (*CENTRE, "angle", "score"),  # MMRotate
    (*CENTRE, "angle", "score", "label"),
    (*CENTRE, "score", "label", "angle"),  # Ultralytics' oriented models
]
_FEWEST_QUERIES = 100
_ANCHORS_IN_A_CELL_OF_YOLOV5 = 3


def list_columns(
    rows: np.ndarray, coefficients: int, may_lack_labels: bool, metadata: Metadata
) -> Iterator[Columns]:
    """For `[rows, columns]` with one score in each row."""
    rows = evidence.without_padding(rows)
    forms = [form for form in _LISTS if len(form) == rows.shape[1]]
    if rows.shape[1] > 6:
        real = rows[rows[:, 4] > 0]
        tail = _after_the_scores(real[:, 6:], coefficients, metadata)
        # Any wide map of probabilities would fit a list with columns of unknown meaning.
        has_a_box = (real[:, 2:4] > real[:, :2]).all(axis=1).any()
        if set(tail) != {"_"} or (has_a_box and not evidence.are_scores(rows)):
            forms.append((*CORNERS, "score", "label", *tail))
    for form in forms:
        column = dict(zip(form, rows.T, strict=False))
        fits = evidence.are_scores(column["score"]) and ("label" in form or may_lack_labels)
        fits &= all(evidence.are_labels(column[name]) for name in ("image", "label") if name in form)
        if "angle" in form:
            fits &= metadata.task in ("", "obb") and evidence.nearly_all(
                ~(np.abs(column["angle"]) > 2 * np.pi)
            )
        else:
            fits &= metadata.task != "obb"
        if fits and ("cx" not in form or evidence.spread_like_centres(rows, None)):
            yield form


def raw_columns(
    table: np.ndarray, transposed: bool, coefficients: int, size: grids.Size | None, metadata: Metadata
) -> Iterator[Columns]:
    """For `[images, anchors, columns]` with a score for each class in each row."""
    _, anchors, width = table.shape
    has_one_in_a_cell = bool(grids.find_strides(size, anchors))
    cells, rest = divmod(anchors, _ANCHORS_IN_A_CELL_OF_YOLOV5)
    has_three_in_a_cell = not rest and bool(grids.find_strides(size, cells))
    is_on_a_grid = has_one_in_a_cell or has_three_in_a_cell
    if width < 5 + coefficients or not (is_on_a_grid or (anchors > width and anchors >= _FEWEST_QUERIES)):
        return
    rows = evidence.without_padding(table.reshape(-1, width))
    if not (is_on_a_grid or transposed) and len(rows) < table.size // width:  # Only a list is padded.
        return
    is_score = evidence.are_scores(rows[:, 4 : width - coefficients], axis=0)
    count = _score_count(is_score, metadata)
    scores = rows[:, 4 : 4 + count]
    if not count or not is_score[:count].all():
        return
    # A list after suppression has a label where a second score would be, or only one score in all.
    is_list_like = not transposed and (width == 5 or evidence.are_labels(rows[:, 5]))
    if is_list_like and not is_on_a_grid and (width == 5 or count <= 2 or not is_score.all()):
        return
    if has_one_in_a_cell and not transposed and count > 1 and _are_grid_offsets(rows):
        box, with_objectness = GRID_OFFSETS, [True]
    elif evidence.spread_like_centres(rows, None) and not _is_blank_at_the_left(rows):
        # Corners are in order in every row. Centres and sizes are not, towards the bottom right.
        box = CORNERS if _are_corners(rows) else CENTRE
        with_objectness = _has_objectness(scores, transposed, has_three_in_a_cell, metadata)
    else:
        return
    tail = _after_the_scores(rows[:, 4 + count :], coefficients, metadata)
    if tail == ("_",) and box == CENTRE and evidence.nearly_all(np.abs(rows[:, -1]) <= 2 * np.pi):
        tail = ("angle",)
    for has_it in with_objectness:
        yield (*box, *["objectness"] * has_it, *["class"] * (count - has_it), *tail)


def _score_count(is_score: np.ndarray, metadata: Metadata) -> int:
    """Angles and relative keypoints can lie between 0 and 1 as well, so the metadata goes first."""
    if metadata.task == "obb":
        return len(is_score) - 1
    if metadata.task == "pose" and metadata.keypoint_shape:
        return max(len(is_score) - int(np.prod(metadata.keypoint_shape)), 0)
    return int(np.append(is_score, False).argmin())


def _after_the_scores(rows: np.ndarray, coefficients: int, metadata: Metadata) -> Columns:
    width = rows.shape[1]
    if coefficients and width >= coefficients:
        return ("_",) * (width - coefficients) + ("coefficient",) * coefficients
    count, each = metadata.keypoint_shape or (0, 0)
    if metadata.task == "pose" and count * each == width and each in (2, 3):
        return ("keypoint" if each == 3 else "point",) * count
    if width and width % 3 == 0:
        points = rows.reshape(len(rows), width // 3, 3)
        if evidence.are_scores(points[..., 2]) and not evidence.are_relative(points[..., :2]):
            return ("keypoint",) * (width // 3)
    return ("angle",) if width == 1 and metadata.task == "obb" else ("_",) * width


def _has_objectness(
    scores: np.ndarray, transposed: bool, has_three_in_a_cell: bool, metadata: Metadata
) -> list[bool]:
    """Whether the first score says that there is an object at all, as up to YOLOv7. Both where unclear."""
    count, classes = scores.shape[1], len(metadata.class_names)
    if count in (classes, classes + 1):
        return [count > classes]
    if transposed or count == 1 or has_three_in_a_cell:
        return [has_three_in_a_cell and not transposed and count > 1]
    # With objectness, a row that is sure of an object is sure of a class too.
    first, best_other = scores[:, 0], scores[:, 1:].max(axis=1)
    is_sure = first > 0.5
    if not is_sure.any():
        return [False, True]
    return [True, False] if np.mean(best_other[is_sure] > 0.25) > 0.5 else [False]


def _are_grid_offsets(rows: np.ndarray) -> bool:
    """Small numbers, which unlike relative boxes often leave the range from 0 to 1."""
    is_outside = (rows[:, :4] < -0.1) | (rows[:, :4] > 1.1)
    return evidence.are_relative(rows[:, :2]) and bool(is_outside.mean() > 0.05)


def _is_blank_at_the_left(rows: np.ndarray) -> bool:
    """As the margin of a map of probabilities is. The centres of anchors reach across the picture."""
    return bool(np.mean(rows[:, :2] < 0.1) > 0.9)


def _are_corners(rows: np.ndarray) -> bool:
    filled = rows[rows[:, :4].any(axis=1)]
    is_in_order = (filled[:, 2:4] >= filled[:, :2]).all(axis=1)
    return len(filled) >= _FEWEST_QUERIES and bool(is_in_order.mean() > 0.95)

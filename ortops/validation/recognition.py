"""Guessing which of a model's outputs hold detections."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ortops.errors import OrtopsError
from ortops.validation.layouts import CENTRE, CORNERS, MOST_DETECTIONS, Layout, Outputs, is_whole
from ortops.validation.tensors import is_float

_ROW_FORMS = [
    ("label", "score", *CORNERS),
    (*CORNERS, "score", "label"),
    ("image", "label", "score", *CORNERS),
    ("image", *CORNERS, "label", "score"),
    (*CORNERS, "score"),
]


def recognise(outputs: Outputs) -> Layout | None:
    """Gives the first of the common layouts that fits the names, shapes and values of the outputs."""
    for name, array in sorted(outputs.items(), key=lambda item: not re.search("box|det", item[0], re.I)):
        if is_float(array) and array.ndim >= 2 and array.shape[-2] <= MOST_DETECTIONS:
            others = {other: value for other, value in outputs.items() if other != name}
            layout = _separate(name, array, others) or _rows(name, array, others)
            if layout:
                return replace(layout, counts=_find_counts(layout, outputs))
    return None


def _rows(name: str, table: np.ndarray, others: Outputs) -> Layout | None:
    if table.ndim > 3 and table.shape[:-2] != (1, 1):
        return None
    if table.shape == (1, 1) and table.item() == -1:
        return Layout(name, _ROW_FORMS[0])
    for form in _ROW_FORMS:
        if table.shape[-1] != len(form):
            continue
        rows = table.reshape(-1, len(form))
        columns = dict(zip(form, rows.T, strict=True))
        labels = None if "label" in form else _find_labels(table, others)
        if "label" not in form and not labels and not re.search("box|det", name, re.I):
            continue
        whole = all(is_whole(_finite(columns[key])) for key in ("image", "label") if key in form)
        flat = (columns["x2"] <= columns["x1"]) | (columns["y2"] <= columns["y1"])
        filled = ~np.isin(rows, (0, -1)).all(axis=1)
        if whole and _are_scores(columns["score"]) and (flat & filled).sum() <= 0.75 * filled.sum():
            return Layout(name, form, labels=labels)
    return None


def _separate(name: str, boxes: np.ndarray, others: Outputs) -> Layout | None:
    if boxes.ndim > 3 or boxes.shape[-1] != 4:
        return None
    labels = _find_labels(boxes, others)
    fitting = [key for key, value in _per_row(boxes, others).items() if key != labels and _are_scores(value)]
    named = [key for key in fitting if re.search("score|conf", key, re.I)]
    if named or (fitting and labels):
        # TensorFlow's object detection models put y first.
        order = ("y1", "x1", "y2", "x2") if name == "detection_boxes" and (boxes <= 1).all() else CORNERS
        return Layout(name, order, scores=(named or fitting)[0], labels=labels)
    for key, logits in others.items():
        if name == "pred_boxes" and key.endswith("logits") and logits.shape[:-1] == boxes.shape[:-1]:
            no_object = logits.argmax(axis=-1) == logits.shape[-1] - 1
            softmax = logits.shape[-1] > 1 and 2 * no_object.sum() > no_object.size
            return Layout(name, CENTRE, logits=key, activation="softmax" if softmax else "sigmoid")
    return None


def _per_row(table: np.ndarray, others: Outputs) -> dict[str, np.ndarray]:
    shapes = (table.shape[:-1], (*table.shape[:-1], 1))
    return {
        name: value for name, value in others.items() if value.shape in shapes and value.dtype.kind in "iufV"
    }


def _find_labels(table: np.ndarray, others: Outputs) -> str | None:
    whole = {name: value for name, value in _per_row(table, others).items() if is_whole(_finite(value))}
    named = [name for name in whole if re.search("label|class|cls", name, re.I)]
    unnamed = [
        name
        for name, value in whole.items()
        if not re.search("score|conf|num|count|ind", name, re.I)
        and (not is_float(value) or (value > 1).any())
    ]
    return next(iter(named + unnamed), None)


def _find_counts(layout: Layout, outputs: Outputs) -> str | None:
    table = outputs[layout.boxes]
    for name, value in outputs.items():
        if name in layout.outputs or not value.size or value.dtype.kind not in "iuf":
            continue
        # Counts that leave rows out hide those rows, so there the name must say so too.
        covers_all = table.ndim == 2 and value.ndim == 1 and value.sum() == table.size // len(layout.columns)
        if (covers_all and not is_float(value)) or re.search("num|count", name, re.I):
            with suppress(OrtopsError):
                replace(layout, counts=name).read(outputs)
                return name
    return None


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def _are_scores(values: np.ndarray) -> bool:
    finite = _finite(values)
    return is_float(values) and bool(((finite >= 0) & (finite <= 1.001) | (finite == -1)).all())

"""The objects that a user's own code would make of a model's rows. They are counted, drawn and scored."""

from dataclasses import replace

import numpy as np

from ortops.validation.detections import Detections
from ortops.validation.geometry import iou

NMS_IOU = 0.7
_MOST_CANDIDATES = 5000
_MOST_OBJECTS = 300
# As COCO's evaluation has them.
_LEAST_SCORE_FOR_MAP, _MOST_FOR_MAP = 0.001, 100


def suppress_overlaps(detections: Detections, priority: np.ndarray, most: int = _MOST_OBJECTS) -> np.ndarray:
    """The positions that greedy suppression within each class keeps, by falling priority."""
    waiting, kept = np.argsort(-priority, kind="stable")[:_MOST_CANDIDATES], list[int]()
    shape, boxes = detections.shapes[0], detections.boxes
    while len(waiting) and len(kept) < most:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        near = np.flatnonzero(detections.labels[waiting] == detections.labels[best])
        near = near[iou(boxes[waiting[near]], boxes[best]) > 0]
        overlaps = shape[waiting[near]].similarity(shape[np.full(len(near), best)])
        waiting = np.delete(waiting, near[overlaps > NMS_IOU])
    return np.array(kept, int)


def predictions(detections: Detections, are_anchors: bool) -> Detections:
    """What mAP is measured on: anchors after suppression, each class of a query, or the model's own list."""
    detections = detections[detections.finite]
    if are_anchors:
        detections = detections[detections.scores >= _LEAST_SCORE_FOR_MAP]
        return detections[suppress_overlaps(detections, detections.scores, _MOST_FOR_MAP)]
    if not detections.class_scores.size:
        return detections
    best = np.argsort(-detections.class_scores, axis=None, kind="stable")[:_MOST_FOR_MAP]
    rows, labels = np.unravel_index(best, detections.class_scores.shape)
    return replace(detections[rows], scores=detections.class_scores[rows, labels], labels=labels)

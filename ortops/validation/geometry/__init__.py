"""The shapes that a detection can have. Each kind knows its distance, its drawing and its COCO form."""

from ortops.validation.geometry.base import Geometry
from ortops.validation.geometry.boxes import Boxes, RotatedBoxes, iou, rotated_iou
from ortops.validation.geometry.keypoints import Keypoints
from ortops.validation.geometry.masks import Masks

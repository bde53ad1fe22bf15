"""The sizes and settings that the PyTorch network and the ONNX graph share."""

from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from ortops.models.digits.scenes import CLASSES

WEIGHTS = Path(str(resources.files("ortops.models") / "rfcn/weights.safetensors"))

# Each is a 3×3 convolution and a ReLU: its channels, its stride and its dilation.
BACKBONE = ((16, 2, 1), (32, 2, 1), (32, 1, 1), (64, 2, 1), (64, 1, 1), (64, 1, 2), (96, 1, 1))
STRIDE = 8

# Corners relative to a cell's own top left corner.
ANCHORS = np.array([[-9, -12, 9, 12], [-15, -20, 15, 20]], np.float32) + STRIDE / 2

GRID = 3
# Each is a 1×1 convolution of the backbone's output. The background is the last class.
HEADS = {
    "objectness": len(ANCHORS),
    "anchor_deltas": 4 * len(ANCHORS),
    "class_maps": (CLASSES + 1) * GRID**2,
    "box_maps": 4 * GRID**2,
    "offset_maps": 2 * GRID**2,
}
# A box's deltas move each corner, in this fraction of the box's width or height.
DELTA_UNIT = 0.1

PLAIN_POOLING: dict[str, Any] = {"pooled_height": GRID, "pooled_width": GRID, "spatial_scale": 1 / STRIDE}
DEFORMABLE_POOLING: dict[str, Any] = PLAIN_POOLING | {
    "group_size": (GRID, GRID),
    "sample_per_part": 2,
    "trans_std": 0.1,
}
PROPOSALS: dict[str, Any] = {
    "pre_nms_top_n": 1000,
    "post_nms_top_n": 150,
    "nms_threshold": 0.6,
    "min_size": 4,
}
SELECTION: dict[str, Any] = {
    "score_threshold": 0.05,
    "nms_threshold": 0.3,
    "keep_top_k": 100,
    "background_label": CLASSES,
}

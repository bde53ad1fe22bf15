"""Keypoint R-CNN's last step, which resizes each box's heatmaps to that box and so needs a loop."""

from typing import Any

import torch
from onnxscript import FLOAT, INT64, script
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection import roi_heads

from ortops.exporters.torch.arithmetic import op


@torch.library.custom_op("ortops_export::heatmap_peaks", mutates_args=())
def heatmap_peaks(maps: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """`[boxes, keypoints]` twice: the highest value of each resized map, and its flat index."""
    values, places = _empty_peaks(maps, sizes)
    for box, size in enumerate(sizes.tolist()):
        values[box], places[box] = (
            functional.interpolate(maps[box, None], size, mode="bicubic")[0].flatten(1).max(1)
        )
    return values, places


def _empty_peaks(maps: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    return maps.new_empty(maps.shape[:2]), sizes.new_empty(maps.shape[:2])


heatmap_peaks.register_fake(_empty_peaks)


@script()
def _peaks(maps: FLOAT, sizes: INT64) -> tuple[FLOAT, INT64]:
    """The results grow by a row each turn. A loop's stacked outputs would have no shape without boxes."""
    keypoints = op.Shape(maps, start=1, end=2)
    no_rows = op.Concat(op.Constant(value_ints=[0]), keypoints, axis=0)
    values = op.Expand(op.Constant(value_float=0.0), no_rows)
    places = op.Expand(op.Constant(value_int=0), no_rows)
    for box in range(op.Gather(op.Shape(maps), 0)):
        own = op.Gather(maps, op.Unsqueeze(box, [0]))
        shape = op.Concat(op.Constant(value_ints=[1]), keypoints, op.Gather(sizes, box), axis=0)
        resized = op.Resize(own, None, None, shape, mode="cubic")
        flat = op.Reshape(resized, op.Constant(value_ints=[1, 0, -1]))
        values = op.Concat(values, op.ReduceMax(flat, [2], keepdims=0), axis=0)
        places = op.Concat(places, op.ArgMax(flat, axis=2, keepdims=0), axis=0)
    return values, places


TRANSLATIONS: dict[Any, Any] = {torch.ops.ortops_export.heatmap_peaks.default: _peaks}


def _heatmaps_to_keypoints(maps: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    sides = (rois[:, 2:] - rois[:, :2]).clamp(min=1)
    pixels = sides.ceil()
    scores, places = heatmap_peaks(maps.float(), pixels.flip(1).long())
    width = pixels[:, :1].long()
    cells = torch.stack([places % width, places // width], 2)
    points = (cells.float() + 0.5) * (sides / pixels)[:, None] + rois[:, None, :2]
    return functional.pad(points, (0, 1), value=1.0), scores


STAND_INS = {roi_heads.heatmaps_to_keypoints: _heatmaps_to_keypoints}

"""Stand-ins for the steps of torchvision's detectors that branch or loop on sizes. Inference only."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection import anchor_utils, roi_heads, ssd, transform
from torchvision.ops import clip_boxes_to_image

from ortops.exporters.torch import private
from ortops.exporters.torch.functions import batched_nms


def _new_size(size: Tensor) -> Any:
    """A fresh symbol. The formula behind it would make every later shape slow to reason about."""
    symbol = size.long().item()
    private.assume(symbol >= 1)
    return symbol


def resize(images: Tensor, shorter: int, longest: int, fixed_size: Any) -> Tensor:
    if fixed_size is None:
        # float64, as Python computes it: the last bit can decide a row of pixels.
        sides = torch.tensor(images.shape[-2:]).double()
        scale = (sides.new_tensor([shorter, longest]) / torch.stack([sides.min(), sides.max()])).min()
        size = [_new_size(side) for side in (sides * scale).unbind()]
    else:
        size = fixed_size[::-1]
    return functional.interpolate(images, size, mode="bilinear")


def _resize_image(
    image: Tensor, shorter: int, longest: int, target: None, fixed_size: Any
) -> tuple[Tensor, None]:
    return resize(image[None], shorter, longest, fixed_size)[0], None


def padded(images: list[Tensor], multiple: int) -> list[Tensor]:
    """All with the same height and width, which are multiples of `multiple`."""

    def common(axis: int) -> Any:
        blocks = (reduce(torch.sym_max, [image.shape[axis] for image in images]) - 1) // multiple + 1
        size = multiple * (blocks if isinstance(blocks, int) else _new_size(torch.tensor(blocks)))
        for image in images:
            private.assume(size >= image.shape[axis])
        return size

    height, width = common(-2), common(-1)
    return [
        functional.pad(image, (0, width - image.shape[-1], 0, height - image.shape[-2])) for image in images
    ]


def _batch_images(self: Any, images: list[Tensor], size_divisible: int = 32) -> Tensor:
    return torch.stack(padded(images, size_divisible))


def _keep_cell_anchors(self: Any, dtype: torch.dtype, device: torch.device) -> None:
    """The original assigns to the module, which a trace may not do."""


def _decode(self: Any, rel_codes: Tensor, boxes: list[Tensor]) -> Tensor:
    decoded = self.decode_single(rel_codes, torch.cat(boxes))
    return decoded.unflatten(1, (decoded.shape[1] // 4, 4))


def _topk_min(input: Tensor, orig_kval: int, axis: int) -> int:
    return torch.sym_min(orig_kval, input.size(axis))


def best_of_each_class(ssd: Any, logits: Tensor) -> tuple[Tensor, Tensor]:
    """`[..., classes without the background, candidates]` twice: scores, and their anchors."""
    scores = logits.softmax(-1).mT[..., 1:, :]
    scores = scores.clamp(min=ssd.score_thresh)  # TopK passes over equal scores faster.
    return scores.topk(_topk_min(scores, ssd.topk_candidates, -1))


def _select_ssd(
    self: Any, head_outputs: dict[str, Tensor], image_anchors: list[Tensor], image_shapes: Any
) -> list[dict[str, Tensor]]:
    """All classes at once."""
    detections = []
    for index, (anchors, shape) in enumerate(zip(image_anchors, image_shapes, strict=True)):
        boxes = self.box_coder.decode_single(head_outputs["bbox_regression"][index], anchors)
        scores, anchor = best_of_each_class(self, head_outputs["cls_logits"][index])
        label, rank = torch.where(scores > self.score_thresh)
        boxes, scores = clip_boxes_to_image(boxes, shape)[anchor[label, rank]], scores[label, rank]
        kept = batched_nms(boxes, scores, label, self.nms_thresh, most=self.detections_per_img)
        detections.append({"boxes": boxes[kept], "scores": scores[kept], "labels": label[kept] + 1})
    return detections


def _paste_masks(masks: Tensor, boxes: Tensor, img_shape: tuple[int, int], padding: int = 1) -> Tensor:
    """Stretching a mask over its box is linear along each axis, so two products paste them all."""
    masks, scale = roi_heads.expand_masks(masks, padding)
    centres, halves = (boxes[:, 2:] + boxes[:, :2]) * 0.5, (boxes[:, 2:] - boxes[:, :2]) * 0.5 * scale
    first, last = (centres - halves).long(), (centres + halves).long()
    rows = _stretching(first[:, 1], last[:, 1], masks.shape[2], img_shape[0])
    columns = _stretching(first[:, 0], last[:, 0], masks.shape[3], img_shape[1])
    return (rows.mT @ masks[:, 0] @ columns)[:, None]


def _stretching(first: Tensor, last: Tensor, cells: int, pixels: int) -> Tensor:
    """`[boxes, cells, pixels]`: the weights of bilinear resizing onto `first..last`, and 0 beyond."""
    offsets = (torch.arange(pixels, device=first.device) - first[:, None]).float()
    lengths = (last - first + 1)[:, None].float()
    sources = ((offsets + 0.5) * (cells / lengths.clamp(min=1)) - 0.5).clamp(0, cells - 1)
    sources = sources.where((offsets >= 0) & (offsets < lengths), -1.0)
    return (1 - (sources[:, None] - torch.arange(cells, device=first.device)[:, None]).abs()).relu()


STAND_INS = {
    private.resize_image_and_masks: _resize_image,
    transform.GeneralizedRCNNTransform.batch_images: _batch_images,
    anchor_utils.AnchorGenerator.set_cell_anchors: _keep_cell_anchors,
    private.decode_boxes: _decode,
    private.topk_min: _topk_min,
    ssd.SSD.postprocess_detections: _select_ssd,
    roi_heads.paste_masks_in_image: _paste_masks,
}

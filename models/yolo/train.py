"""The seeded training recipe: `python -m ortops.models.yolo.train WEIGHTS.safetensors`."""

from functools import partial
from typing import Annotated

import torch
import typer
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, generalized_box_iou_loss

from ortops.models.digits.training import Batch, WeightsToWrite, fit
from ortops.models.yolo import architecture
from ortops.models.yolo.network import YOLO, anchors, decode

STEPS = 10000
_ANCHORS_PER_DIGIT = 5
# Each level is preferred for digits that are about this many of its strides high.
_PREFERRED_HEIGHT = 2.75


def train(*, steps: int = STEPS, seed: int = 0) -> YOLO:
    torch.manual_seed(seed)
    network = YOLO()
    fit(network, partial(_losses, network), steps, seed)
    return network


def _assign(boxes: Tensor, centres: Tensor, strides: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The image, anchor and digit of each positive.

    A digit takes the anchors inside its box that are nearest its middle, on the level that suits its height.
    """
    sizes = (boxes[..., 2:] - boxes[..., :2])[:, :, None]
    offsets = (centres - boxes[:, :, None, :2]) / sizes - 0.5
    level_misfit = (sizes[..., 1] / (_PREFERRED_HEIGHT * strides[:, 0])).log2().abs()
    cost = (offsets.norm(dim=3) + level_misfit / 2).where((offsets.abs() < 0.5).all(3), torch.inf)
    highest_taken = cost.kthvalue(_ANCHORS_PER_DIGIT, 2, keepdim=True).values
    lowest, digit = cost.where(cost <= highest_taken, torch.inf).min(1)
    image, anchor = lowest.isfinite().nonzero().T
    return image, anchor, digit[image, anchor]


def _losses(network: YOLO, batch: Batch) -> dict[str, Tensor]:
    """Generalized Focal Loss: a score learns its box's IoU, and a side its two nearest bins."""
    side_logits, class_logits = network.logits(batch.images)
    centres, strides = anchors(batch.images)
    image, anchor, digit = _assign(batch.boxes, centres, strides)
    side_logits, centres, strides = side_logits[image, anchor], centres[anchor], strides[anchor]
    boxes, true_boxes = decode(side_logits, centres, strides), batch.boxes[image, digit]

    quality = torch.zeros_like(class_logits)
    ious = box_iou(boxes.detach()[:, None], true_boxes[:, None]).flatten()
    quality[image, anchor, batch.labels[image, digit]] = ious
    entropy = functional.binary_cross_entropy_with_logits(class_logits, quality, reduction="none")

    distances = torch.cat([centres - true_boxes[:, :2], true_boxes[:, 2:] - centres], 1) / strides
    distances = distances.clamp(max=architecture.BINS - 1)
    shares = (1 - (distances[..., None] - torch.arange(architecture.BINS)).abs()).clamp(min=0)
    return {
        "classes": 2 * (entropy * (class_logits.sigmoid() - quality).square()).sum() / len(image),
        "boxes": 2 * generalized_box_iou_loss(boxes, true_boxes, "mean"),
        "sides": 0.5 * functional.cross_entropy(side_logits.flatten(0, 1), shares.flatten(0, 1)),
    }


def main(weights: WeightsToWrite, steps: Annotated[int, typer.Option(min=20)] = STEPS, seed: int = 0) -> None:
    """Train the one-stage detector on generated scenes."""
    train(steps=steps, seed=seed).save(weights)


if __name__ == "__main__":
    typer.run(main)

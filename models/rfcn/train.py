"""The seeded training recipe: `python -m ortops.models.rfcn.train WEIGHTS.safetensors`."""

from functools import partial
from typing import Annotated

import torch
import typer
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, sigmoid_focal_loss

from ortops.models.digits.training import BATCH, Batch, WeightsToWrite, fit
from ortops.models.rfcn import architecture
from ortops.models.rfcn.network import RFCN, delta_units

STEPS = 8000
_PROPOSALS = 32
_MATCHING_OVERLAP = 0.5


def train(*, deformable: bool = True, steps: int = STEPS, seed: int = 0) -> RFCN:
    torch.manual_seed(seed)
    network = RFCN(deformable)
    network.proposals.pre_nms_top_n, network.proposals.post_nms_top_n = 4 * _PROPOSALS, _PROPOSALS
    fit(network, partial(_losses, network), steps, seed)
    network.proposals = RFCN(deformable).proposals
    return network


def _losses(network: RFCN, batch: Batch) -> dict[str, Tensor]:
    maps = network.maps(batch.images)
    return _proposal_losses(network, maps, batch) | _region_losses(network, maps, batch)


def _proposal_losses(network: RFCN, maps: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
    """An anchor answers for a digit if it overlaps it nearly as well as any anchor does."""
    anchors = network.anchors(maps)
    overlaps = box_iou(batch.boxes, anchors.expand(BATCH, -1, -1))
    fit, digit = (overlaps / overlaps.amax(2, keepdim=True).clamp(min=1e-6)).max(1)
    positive = fit > 0.75
    image, anchor = positive.nonzero().T
    logits = maps["objectness"].permute(0, 2, 3, 1).flatten(1)
    deltas = maps["anchor_deltas"].permute(0, 2, 3, 1).reshape(BATCH, -1, 4)
    objectness = sigmoid_focal_loss(logits, positive.float(), alpha=0.5)[positive | (fit < 0.55)]
    targets = _anchor_deltas(anchors[anchor], batch.boxes[image, digit[positive]])
    return {
        "objectness": 2 * objectness.sum() / len(image),
        "anchors": 4 * functional.smooth_l1_loss(deltas[positive], targets, beta=0.05),
    }


def _anchor_deltas(anchors: Tensor, boxes: Tensor) -> Tensor:
    """What `GenerateProposals` needs to turn these anchors into these boxes."""
    sizes, shifts = anchors[:, 2:] - anchors[:, :2], boxes - anchors
    centres = (shifts[:, :2] + shifts[:, 2:]) / 2 / sizes
    return torch.cat([centres, ((boxes[:, 2:] - boxes[:, :2]) / sizes).log()], 1)


def _region_losses(network: RFCN, maps: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
    """The regions are the network's own proposals, and a shaken copy of each true box."""
    proposals, counts = network.propose(batch.images, maps)
    real = batch.boxes[:, :, 2] > 0
    shaken = batch.boxes[real] + torch.randn_like(batch.boxes[real]) * delta_units(batch.boxes[real])
    rois = torch.cat([proposals, shaken])
    image = torch.cat([torch.repeat_interleave(counts.long()), real.nonzero()[:, 0]])
    logits, deltas = network.vote(maps, torch.cat([image[:, None], rois], 1), None)
    overlap, digit = box_iou(rois[:, None], batch.boxes[image])[:, 0].max(1)
    found = overlap >= _MATCHING_OVERLAP
    labels = batch.labels[image, digit].where(found, architecture.CLASSES)
    targets = (batch.boxes[image, digit] - rois) / delta_units(rois)
    return {
        "classes": 2 * functional.cross_entropy(logits, labels),
        "boxes": functional.smooth_l1_loss(deltas[found], targets[found], beta=0.3),
    }


def main(
    weights: WeightsToWrite,
    deformable: Annotated[bool, typer.Option("--deformable/--plain", help="Learn offsets, or not.")] = True,
    steps: Annotated[int, typer.Option(min=20)] = STEPS,
    seed: int = 0,
) -> None:
    """Train the R-FCN on generated scenes."""
    train(deformable=deformable, steps=steps, seed=seed).save(weights)


if __name__ == "__main__":
    typer.run(main)

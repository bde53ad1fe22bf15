"""The seeded training recipe: `python -m ortops.models.rfcn.train WEIGHTS.safetensors`."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_iou, sigmoid_focal_loss

from ortops.models.rfcn import architecture, scenes
from ortops.models.rfcn.network import RFCN, delta_units

STEPS = 8000
_BATCH = 8
_SCENES = 16000
_LEARNING_RATE = 0.006
_PROPOSALS = 32
_MATCHING_OVERLAP = 0.5


class Batch(NamedTuple):
    images: Tensor
    boxes: Tensor
    """`[N, G, 4]`, padded with empty boxes, which overlap nothing."""
    labels: Tensor


def train(*, deformable: bool = True, steps: int = STEPS, seed: int = 0) -> RFCN:
    torch.manual_seed(seed)
    batches = _batches(np.random.default_rng(seed), min(_SCENES, steps * _BATCH))
    network = RFCN(deformable).to(memory_format=torch.channels_last)
    network.proposals.pre_nms_top_n, network.proposals.post_nms_top_n = 4 * _PROPOSALS, _PROPOSALS
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, steps, pct_start=0.15)
    for step, batch in enumerate(itertools.islice(batches, steps)):
        maps = network.maps(batch.images)
        losses = _proposal_losses(network, maps, batch) | _region_losses(network, maps, batch)
        optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            listed = ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items())
            print(f"step {step}: {listed}", flush=True)
    network.proposals = RFCN(deformable).proposals
    return network.fold()


def _batches(random: np.random.Generator, count: int) -> Iterator[Batch]:
    """Each scene comes back with its colour channels in another order, and half the time as a negative."""
    pool = [scenes.generate(seed, training=True) for seed in range(count)]
    while True:
        for indices in random.permutation(count).reshape(-1, _BATCH):
            chosen = [pool[index] for index in indices]
            pixels = np.stack([np.asarray(scene.picture)[:, :, random.permutation(3)] for scene in chosen])
            pixels[::2] ^= 255
            images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
            yield Batch(
                images.contiguous(memory_format=torch.channels_last) / 255,
                pad_sequence([torch.from_numpy(scene.boxes) for scene in chosen], batch_first=True),
                pad_sequence([torch.from_numpy(scene.labels) for scene in chosen], batch_first=True),
            )


def _proposal_losses(network: RFCN, maps: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
    """An anchor answers for a digit if it overlaps it nearly as well as any anchor does."""
    anchors = network.anchors(maps)
    overlaps = box_iou(batch.boxes, anchors.expand(_BATCH, -1, -1))
    fit, digit = (overlaps / overlaps.amax(2, keepdim=True).clamp(min=1e-6)).max(1)
    positive = fit > 0.75
    image, anchor = positive.nonzero().T
    logits = maps["objectness"].permute(0, 2, 3, 1).flatten(1)
    deltas = maps["anchor_deltas"].permute(0, 2, 3, 1).reshape(_BATCH, -1, 4)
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
    weights: Annotated[Path, typer.Argument(help="The safetensors file to write.")],
    deformable: Annotated[bool, typer.Option("--deformable/--plain", help="Learn offsets, or not.")] = True,
    steps: Annotated[int, typer.Option(min=20)] = STEPS,
    seed: int = 0,
) -> None:
    """Train the R-FCN on generated scenes."""
    if not weights.parent.is_dir():
        raise typer.BadParameter(f"the folder {weights.parent} does not exist")
    train(deformable=deformable, steps=steps, seed=seed).save(weights)


if __name__ == "__main__":
    typer.run(main)

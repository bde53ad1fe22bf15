"""The training recipe of the digit detectors. Each brings its own network and losses."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
import typer
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.nn.utils.rnn import pad_sequence

from ortops.graph.files import PathLike, replacing
from ortops.models.digits import scenes

BATCH = 8
_SCENES = 16000
_LEARNING_RATE = 0.006


class Batch(NamedTuple):
    images: Tensor
    boxes: Tensor
    """`[N, G, 4]`, padded with empty boxes, which overlap nothing."""
    labels: Tensor


class ConvBlock(nn.Sequential):
    """A convolution that pads to keep the size, a batch normalisation and an activation."""

    def __init__(
        self, inputs: int, outputs: int, activation: nn.Module, kernel: int, stride: int, dilation: int = 1
    ) -> None:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2 * dilation, dilation, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), activation)


class Network(nn.Module):
    def fold(self) -> Self:
        """Ends training: each batch normalisation becomes part of its convolution."""
        for block in [module for module in self.eval().modules() if isinstance(module, ConvBlock)]:
            block[0], block[1] = fuse_conv_bn_eval(block[0], block[1]), nn.Identity()
        return self

    def save(self, path: PathLike) -> None:
        with replacing(path) as draft:
            draft.write_bytes(save({name: each.contiguous() for name, each in self.state_dict().items()}))


def fit(network: Network, losses_of: Callable[[Batch], dict[str, Tensor]], steps: int, seed: int) -> None:
    """Lowers the sum of the losses, and then folds the network."""
    batches = _batches(np.random.default_rng(seed), min(_SCENES, steps * BATCH))
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, steps, pct_start=0.15)
    for step, batch in enumerate(itertools.islice(batches, steps)):
        losses = losses_of(batch)
        optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            listed = ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items())
            print(f"step {step}: {listed}", flush=True)
    network.fold()


def _batches(random: np.random.Generator, count: int) -> Iterator[Batch]:
    """Each scene comes back with its colour channels in another order, and half the time as a negative."""
    pool = [scenes.generate(seed, training=True) for seed in range(count)]
    while True:
        for indices in random.permutation(count).reshape(-1, BATCH):
            chosen = [pool[index] for index in indices]
            pixels = np.stack([np.asarray(scene.picture)[:, :, random.permutation(3)] for scene in chosen])
            pixels[::2] ^= 255
            images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
            yield Batch(
                images.contiguous(memory_format=torch.channels_last) / 255,
                pad_sequence([torch.from_numpy(scene.boxes) for scene in chosen], batch_first=True),
                pad_sequence([torch.from_numpy(scene.labels) for scene in chosen], batch_first=True),
            )


def _in_existing_folder(path: Path) -> Path:
    if not path.parent.is_dir():
        raise typer.BadParameter(f"the folder {path.parent} does not exist")
    return path


# Checked as the command starts, so that minutes of training are not lost to a mistyped path.
WeightsToWrite = Annotated[
    Path, typer.Argument(help="The safetensors file to write.", dir_okay=False, callback=_in_existing_folder)
]

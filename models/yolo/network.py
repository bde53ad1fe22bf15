"""The detector in PyTorch, for training."""

from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert

from ortops.graph.files import PathLike
from ortops.models.digits.training import ConvBlock, Network
from ortops.models.yolo import architecture
from ortops.torch import layers

# Scores start near 0.01, since nearly every cell is background.
_INITIAL_CLASS_LOGIT = -4.6


class YOLO(Network):
    """Takes `[N, 3, H, W]` pixels from 0 to 1, and gives what the graph of `yolo.build` does."""

    def __init__(self, nms: bool = False) -> None:
        super().__init__()
        self.layers, self.heads, channels = nn.ModuleDict(), nn.ModuleDict(), {"images": 3}
        for name, layer in architecture.LAYERS.items():
            inputs = channels[layer.source] + (channels[layer.lateral] if layer.lateral else 0)
            self.layers[name] = ConvBlock(inputs, layer.channels, nn.SiLU(), layer.kernel, layer.stride)
            channels[name] = layer.channels
        for stride in architecture.STRIDES:
            for branch, outputs in architecture.BRANCHES.items():
                self.heads[f"{branch}{stride}"] = nn.Conv2d(channels[f"{branch}{stride}"], outputs, 1)
            nn.init.constant_(self.heads[f"class{stride}"].bias, _INITIAL_CLASS_LOGIT)
        self.select = layers.MultiClassNms(**architecture.SELECTION) if nms else None

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        side_logits, class_logits = self.logits(images)
        boxes, scores = decode(side_logits, *anchors(images)), class_logits.sigmoid().mT
        if self.select is None:
            return {"output0": torch.cat([box_convert(boxes, "xyxy", "cxcywh").mT, scores], 1)}
        detections, counts, _ = self.select(boxes, scores)
        return {"detections": detections, "counts": counts}

    def logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """For the sides of the boxes, `[N, anchors, 4, BINS]`, and for the classes, `[N, anchors, C]`."""
        maps = {"images": images}
        for name, layer in architecture.LAYERS.items():
            x = maps[layer.source]
            if layer.upsample:
                x = functional.interpolate(x, scale_factor=2)
            if layer.lateral:
                x = torch.cat([x, maps[layer.lateral]], 1)
            maps[name] = self.layers[name](x) + x if layer.residual else self.layers[name](x)
        rows = {name: head(maps[name]).flatten(2).mT for name, head in self.heads.items()}
        sides, classes = (
            torch.cat([rows[f"{branch}{stride}"] for stride in architecture.STRIDES], 1)
            for branch in architecture.BRANCHES
        )
        return sides.unflatten(2, (4, architecture.BINS)), classes

    @classmethod
    def load(cls, path: PathLike = architecture.WEIGHTS, *, nms: bool = False) -> Self:
        network = cls(nms).fold()
        network.load_state_dict(load_file(path))
        return network


def anchors(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's centre in pixels, `[anchors, 2]`, and its stride, `[anchors, 1]`."""
    levels = []
    for stride in architecture.STRIDES:
        rows, columns = ((torch.arange(size // stride) + 0.5) * stride for size in images.shape[2:])
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        levels.append(torch.stack([x, y, torch.full_like(x, stride)], 2).flatten(0, 1))
    return torch.cat(levels).split(2, 1)


def decode(side_logits: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    """Boxes as corners, from the distributions of the distances to their left, top, right and bottom."""
    distances = (side_logits.softmax(-1) * torch.arange(architecture.BINS)).sum(-1) * strides
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)

"""The detector in PyTorch, for training."""

from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ortops.graph.files import PathLike
from ortops.models.digits.training import ConvBlock, Network
from ortops.models.rfcn import architecture
from ortops.torch import layers


class RFCN(Network):
    """Takes `[N, 3, H, W]` pixels from 0 to 1. Gives rows of label, score and box, and their counts.

    With `deformable` off it has no offset branch, and pools with `PSRoiPool`.
    """

    def __init__(self, deformable: bool = True) -> None:
        super().__init__()
        self.backbone, channels = nn.Sequential(), 3
        for width, stride, dilation in architecture.BACKBONE:
            self.backbone.append(ConvBlock(channels, width, nn.ReLU(inplace=True), 3, stride, dilation))
            channels = width
        self.heads = nn.ModuleDict(
            {name: nn.Conv2d(channels, n, 1) for name, n in architecture.HEADS.items()}
        )
        for head in self.heads.values():
            nn.init.normal_(head.weight, std=0.01)
            nn.init.zeros_(head.bias)
        self.deformable = deformable
        if deformable:
            self.pool = layers.DeformablePSRoiPool(**architecture.DEFORMABLE_POOLING)
        else:
            self.pool = layers.PSRoiPool(**architecture.PLAIN_POOLING)
            del self.heads["offset_maps"]
        self.proposals = layers.GenerateProposals(**architecture.PROPOSALS)
        self.select = layers.MultiClassNms(**architecture.SELECTION)
        self.register_buffer("cell_anchors", torch.tensor(architecture.ANCHORS), persistent=False)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        maps = self.maps(image)
        rois, rois_num = self.propose(image, maps)
        logits, deltas = self.vote(maps, rois, rois_num)
        boxes = rois + deltas * delta_units(rois)
        class_boxes = boxes[:, None].expand(-1, logits.shape[1], -1)
        detections, counts, _ = self.select(class_boxes, logits.softmax(1), rois_num)
        return {"detections": detections, "counts": counts}

    def maps(self, image: Tensor) -> dict[str, Tensor]:
        features = self.backbone(image)
        return {name: head(features).contiguous() for name, head in self.heads.items()}

    def anchors(self, maps: dict[str, Tensor]) -> Tensor:
        rows, columns = (torch.arange(size) * architecture.STRIDE for size in maps["objectness"].shape[2:])
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        return (torch.stack([x, y, x, y], 2)[:, :, None] + self.cell_anchors).reshape(-1, 4)

    def propose(self, image: Tensor, maps: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        sizes = torch.tensor(image.shape[2:], dtype=torch.float32).expand(image.shape[0], 2)
        scores, deltas = maps["objectness"].detach(), maps["anchor_deltas"].detach()
        rois, _, rois_num = self.proposals(scores, deltas, sizes, self.anchors(maps))
        return rois, rois_num

    def vote(self, maps: dict[str, Tensor], rois: Tensor, rois_num: Tensor | None) -> list[Tensor]:
        """Each box's class logits and deltas: the mean of its bins, after the offsets have moved them."""
        offsets = [self.pool(maps["offset_maps"], rois, rois_num)] if self.deformable else []
        pooled = (self.pool(maps[name], rois, rois_num, *offsets) for name in ("class_maps", "box_maps"))
        return [bins.mean((2, 3)) for bins in pooled]

    @classmethod
    def load(cls, path: PathLike = architecture.WEIGHTS) -> Self:
        weights = load_file(path)
        network = cls(deformable="heads.offset_maps.weight" in weights).fold()
        network.load_state_dict(weights)
        return network


def delta_units(rois: Tensor) -> Tensor:
    return (rois[:, 2:] - rois[:, :2]).repeat(1, 2) * architecture.DELTA_UNIT

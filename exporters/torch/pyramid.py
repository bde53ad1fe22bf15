"""torchvision's `MultiScaleRoIAlign` as one `MultiLevelRoiAlign` node."""

import math
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import MultiScaleRoIAlign

from ortops import ops
from ortops.errors import OrtopsError
from ortops.exporters.torch import private

_OUTSIDE = -(2.0**20)  # A coordinate at which every sample is 0.


def prepare(module: torch.nn.Module) -> None:
    """Gives each pooler that has run what its stand-in needs."""
    poolers = [part for part in module.modules() if isinstance(part, MultiScaleRoIAlign)]
    # torchvision's own detectors drop every box without area before they pool.
    filtered = {
        part
        for detector in module.modules()
        if isinstance(detector, GeneralizedRCNN) and type(detector.rpn) is RegionProposalNetwork
        for part in detector.roi_heads.modules()
    }
    for pooler in poolers:
        if pooler.scales is not None:
            pooler.level_areas, pooler.has_upright_boxes = _level_areas(pooler), pooler in filtered


def _level_areas(pooler: MultiScaleRoIAlign) -> list[float]:
    mapper = pooler.map_levels
    levels = mapper.k_max - mapper.k_min + 1
    if not 1 <= levels <= len(pooler.scales):
        raise OrtopsError(
            "MultiScaleRoIAlign: expected a feature map for each level, finest first, "
            f"got the scales {pooler.scales}; torchvision gives zeros for the boxes of a missing level"
        )
    return ops.level_areas(
        lambda area: mapper([torch.tensor([[0, 0, float(area), 1]])]).item(), range(1, levels)
    )


def _pool(self: Any, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: Any) -> Tensor:
    for name in x.keys() & self.featmap_names:
        private.require(x[name].shape[0] >= len(boxes))  # torchvision would read beyond the batch.
    rois = [torch.cat([torch.full_like(each[:, :1], image), each], 1) for image, each in enumerate(boxes)]
    return pool_rois(self, x, torch.cat(rois))


def pool_rois(pooler: Any, x: dict[str, Tensor], rois: Tensor) -> Tensor:
    """Pools rows of an image index and a box."""
    areas = pooler.level_areas
    scales = pooler.scales[: len(areas) + 1]
    if areas and not pooler.has_upright_boxes:
        rois, scales, areas = _magnified_by_level(rois, scales, areas)
    return torch.ops.ortops.MultiLevelRoiAlign(
        rois,
        None,
        [level for name, level in x.items() if name in pooler.featmap_names][: len(scales)],
        pooled_height=pooler.output_size[0],
        pooled_width=pooler.output_size[1],
        sampling_ratio=max(pooler.sampling_ratio, 0),
        spatial_scales=scales,
        level_areas=areas,
        aligned=False,
    )


def _magnified_by_level(
    rois: Tensor, scales: list[float], areas: list[float]
) -> tuple[Tensor, list[float], list[float]]:
    """Boxes, scales and areas with which the node treats an inverted box as torchvision does.

    torchvision pools one cell from the level of `width * height`, or gives zeros if that is negative. The
    node would take the finest level. So each level's coordinates are magnified by a power of 2, which rounds
    nothing, until a box smaller than one of its cells is larger than any box of the level before.
    """
    cells = max(math.sqrt(area) * scale for area, scale in zip(areas, scales[1:], strict=True))
    zoom = 4 * 2.0 ** math.ceil(math.log2(max(cells, 1)))
    zooms = [zoom**level for level in range(len(scales))]
    small_sides = [0.0, *(2 * math.sqrt(area) / zoom for area in areas)]

    image, first, last = rois.float().split([1, 2, 2], 1)
    sides = last - first
    area = sides[:, :1] * sides[:, 1:]
    level = (area >= area.new_tensor(areas)).sum(1, keepdim=True)
    last = torch.where(sides < 0, first + area.new_tensor(small_sides)[level], last)
    corners = torch.where(area < 0, _OUTSIDE, torch.cat([first, last], 1) * area.new_tensor(zooms)[level])
    return (
        torch.cat([image, corners], 1),
        [scale / factor for scale, factor in zip(scales, zooms, strict=True)],
        [least * factor**2 for least, factor in zip(areas, zooms, strict=False)],
    )


STAND_INS = {MultiScaleRoIAlign.forward: _pool}

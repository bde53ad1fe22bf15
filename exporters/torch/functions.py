"""Stand-ins for functions that PyTorch would trace as many small operators, or for one number of boxes."""

from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.utils import _pair
from torchvision.ops import MultiScaleRoIAlign
from torchvision.ops._utils import convert_boxes_to_roi_format

from ortops import ops
from ortops.errors import OrtopsError
from ortops.exporters.torch.translations import overlap_limit


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    return torch.ops.ortops.CrossMapNorm(
        input, size=size, alpha=alpha / size, beta=beta, k=k, before=size // 2
    )


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    if isinstance(tau, Tensor):
        # A learned temperature can be no attribute. It does not change which class is drawn.
        soft = (logits - (-torch.rand_like(logits).log()).log()).div(tau).softmax(dim)
        return torch.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0) if hard else soft
    return torch.ops.ortops.GumbelSoftmax(logits, temperature=tau, hard=hard, axis=dim)[0]


def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, *, most: int | None = None
) -> Tensor:
    selected = torch.ops.ortops.GreedyNms(
        boxes[None],
        scores[None, None],
        max_output=None if most is None else torch.tensor(most),
        iou_threshold=torch.tensor(overlap_limit(iou_threshold), dtype=torch.float32),
        groups=idxs[None].long(),
        box_format="ordered",
    )
    return selected[:, 2]


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """The groups become attributes, so they must be numbers even where the channels are symbols."""
    groups = int(input.shape[1] // weight.shape[1])
    offset_groups = int(offset.shape[1] // (2 * weight.shape[2] * weight.shape[3]))
    return torch.ops.torchvision.deform_conv2d(
        input,
        weight,
        offset,
        input.new_zeros(input.shape[0], 1) if mask is None else mask,
        input.new_zeros(weight.shape[0]) if bias is None else bias,
        *(*_pair(stride), *_pair(padding), *_pair(dilation), groups, offset_groups, mask is not None),
    )


def pyramid_attributes(pooler: MultiScaleRoIAlign) -> dict[str, Any]:
    """The attributes of the node for a pooler that has run, and so knows its scales."""
    mapper, scales = pooler.map_levels, pooler.scales
    levels = mapper.k_max - mapper.k_min + 1
    if not 1 <= levels <= len(scales):
        raise OrtopsError(
            "MultiScaleRoIAlign: expected a feature map for each level, finest first, "
            f"got the scales {scales}; torchvision gives zeros for the boxes of a missing level"
        )
    areas = ops.level_areas(
        lambda area: mapper([torch.tensor([[0, 0, float(area), 1]])]).item(), range(1, levels)
    )
    return {
        "pooled_height": pooler.output_size[0],
        "pooled_width": pooler.output_size[1],
        "sampling_ratio": max(pooler.sampling_ratio, 0),
        "spatial_scales": scales[:levels],
        "level_areas": areas,
        "aligned": False,
    }


def _pool_pyramid(self: Any, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: Any) -> Tensor:
    attributes = self.node_attributes
    levels = [level for name, level in x.items() if name in self.featmap_names]
    return torch.ops.ortops.MultiLevelRoiAlign(
        convert_boxes_to_roi_format(boxes), None, levels[: len(attributes["spatial_scales"])], **attributes
    )


STAND_INS = {
    functional.local_response_norm: local_response_norm,
    functional.gumbel_softmax: gumbel_softmax,
    torchvision.ops.batched_nms: batched_nms,
    torchvision.ops.deform_conv2d: deform_conv2d,
    MultiScaleRoIAlign.forward: _pool_pyramid,
}

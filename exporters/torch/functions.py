"""Stand-ins for functions that PyTorch would trace as many small operators, or for one number of boxes."""

from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.nn import functional

from ortops.exporters.torch import private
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


def _pair(value: Any) -> tuple[int, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value, value)


def _resized_size(
    image_size: Sequence[int], size: Any, max_size: Any = None, allow_size_none: bool = False
) -> list[int]:
    """torchvision's own asks whether the image is wide or tall."""
    if size is not None and len(size) == 2:
        return list(size)
    if size is None:
        return [side * max_size // torch.sym_max(*image_size) for side in image_size]
    sides = [side * size[0] // torch.sym_min(*image_size) for side in image_size]
    if max_size is None:
        return sides
    longer = torch.sym_max(*sides)
    return [side * torch.sym_min(longer, max_size) // longer for side in sides]


STAND_INS = {
    functional.local_response_norm: local_response_norm,
    functional.gumbel_softmax: gumbel_softmax,
    private.resized_size: _resized_size,
    torchvision.ops.batched_nms: batched_nms,
    torchvision.ops.deform_conv2d: deform_conv2d,
}

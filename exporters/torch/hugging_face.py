"""Stand-ins for the steps of transformers' backbones that some sizes skip. Here they always run."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _shortfall(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple - size


def _pad_image(self: Any, pixel_values: Tensor, height: int, width: int) -> Tensor:
    rows, columns = self.patch_size
    return functional.pad(pixel_values, (0, _shortfall(width, columns), 0, _shortfall(height, rows)))


def _pad_tokens(tokens: Tensor, height: int, width: int, multiple: int) -> Tensor:
    return functional.pad(tokens, (0, 0, 0, _shortfall(width, multiple), 0, _shortfall(height, multiple)))


def _pad_for_merging(self: Any, input_feature: Tensor, height: int, width: int) -> Tensor:
    return _pad_tokens(input_feature, height, width, 2)


def _pad_to_windows(
    self: Any, hidden_states: Tensor, height: int, width: int
) -> tuple[Tensor, tuple[int, ...]]:
    # The caller only tests the amounts, to see whether it must crop afterwards.
    return _pad_tokens(hidden_states, height, width, self.window_size), (0, 0, 0, 1, 0, 1)


def _is_tracing() -> bool:
    """Vision transformers resize their position embeddings at every size only if TorchScript is tracing."""
    return sys._getframe(2).f_code.co_name == "interpolate_pos_encoding"


def stand_ins() -> dict[Any, Callable[..., Any]]:
    """Only for what the user has already imported."""
    found: dict[Any, Callable[..., Any]] = {}
    if "transformers" in sys.modules:
        found[torch.jit.is_tracing] = _is_tracing
    if swin := sys.modules.get("transformers.models.swin.modeling_swin"):
        found[swin.SwinPatchEmbeddings.maybe_pad] = _pad_image
        found[swin.SwinPatchMerging.maybe_pad] = _pad_for_merging
        found[swin.SwinLayer.maybe_pad] = _pad_to_windows
    return found

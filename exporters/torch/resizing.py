"""Nearest-neighbour resizing that reads the same pixels as PyTorch.

PyTorch multiplies a position by `old / new`, and ONNX's `Resize` divides it by `new / old`. Where the result
should be a whole number, one of them may fall just below it and take the pixel before.
"""

import math
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ortops.exporters.torch import private
from ortops.exporters.torch.assumptions import can_be_evaluated, evaluate

_SAMPLES = 200
_LARGEST_SIDE = 2000


def interpolate(input: Tensor, size: Any = None, scale_factor: Any = None, **options: Any) -> Tensor:
    """Gathers the pixels, unless the faster `Resize` agrees, as it does for a pyramid's doubling."""
    resized = functional.interpolate(input, size, scale_factor, **options)
    mode = options.get("mode", "nearest")
    factors = None if options.get("recompute_scale_factor") else scale_factor
    factors = factors if isinstance(factors, list | tuple) else [factors] * (input.ndim - 2)
    axes = list(zip(input.shape[2:], resized.shape[2:], factors, strict=True))
    if mode not in ("area", "nearest-exact") and not options.get("align_corners"):
        for old, _, factor in axes:
            _ask_whether_the_factor_counts(old, factor, mode)
    if mode != "nearest" or all(_resize_agrees(*axis) for axis in axes):
        return resized
    for axis, (old, new, factor) in enumerate(axes, 2):
        step = old / new if factor is None else 1 / factor
        sources = (torch.arange(new, device=input.device).float() * step).long()
        input = input.index_select(axis, sources.clamp(max=old - 1))
    return input


def _ask_whether_the_factor_counts(old: Any, factor: Any, mode: str) -> None:
    """Some of PyTorch's kernels ignore a factor that keeps an axis's length, or for `nearest` doubles it.

    A factor of 1.05 does that up to 19 pixels. Asking makes the model check that the axis is longer.
    """
    if isinstance(factor, float) and factor % 1 and 1 < factor < (3 if mode == "nearest" else 2):
        shortest = math.floor(1 / (factor % 1))
        while int(shortest * factor) == shortest * int(factor):
            shortest += 1
        if shortest > 2:  # A single pixel gives the same either way.
            bool(old >= shortest)


def _resize_agrees(old: Any, new: Any, factor: Any) -> bool:
    if factor is not None:
        return isinstance(factor, int | float) and (factor % 1 == 0 or 1 / factor in (2, 4, 8, 16, 32))
    formulas = private.expression_of(old), private.expression_of(new)
    if not all(map(can_be_evaluated, formulas)):
        return False
    generator, symbols = (
        random.Random(0),
        sorted(formulas[0].free_symbols | formulas[1].free_symbols, key=str),
    )
    for _ in range(_SAMPLES if symbols else 1):
        values = {symbol: generator.randint(1, _LARGEST_SIDE) for symbol in symbols}
        try:
            before, after = (np.float32(evaluate(formula, values)) for formula in formulas)
        except ZeroDivisionError:
            continue
        if min(before, after) > 0:
            positions = np.arange(min(int(after), _LARGEST_SIDE), dtype=np.float32)
            if (np.floor(positions * (before / after)) != np.floor(positions / (after / before))).any():
                return False
    return True

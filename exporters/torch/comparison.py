"""Tells a wrong result from one that rounding explains.

A detector sorts and cuts by score, so a last bit can swap two rows or drop one. No tolerance allows for that.
Where outputs differ, the module is therefore run again with slightly disturbed numbers, and the model may
differ from it only in the elements in which it then differs from itself.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

# Runs the module on the input tensors.
Reference = Callable[[Sequence[torch.Tensor]], list[np.ndarray]]

_TOLERANCE, _FLOAT16_TOLERANCE = 1e-3, 2e-2
_LEAST_SCALE = 1e-2
_DISTURBANCE = 1e-5
_SEEDS = 3
_ALLOWANCE = 4
# Among many elements that have moved, a few land by chance where no disturbed run has put any other value.
_UNEXPLAINED_SHARE = 0.02

# Their sums are rounded differently by each library.
_SUMS = {"conv1d", "conv2d", "conv3d", "conv_transpose2d", "linear", "matmul", "__matmul__", "bmm", "einsum"}
# They may order equal values as they like.
_RANKINGS = {"topk", "sort", "argsort"}


def differences(
    got: Sequence[np.ndarray], expected: Sequence[np.ndarray], run_module: Callable[[], list[np.ndarray]]
) -> dict[int, str]:
    """Describes each output that differs, by position."""
    if len(got) != len(expected):
        return {0: f"{len(got)} outputs against {len(expected)}"}
    pairs = enumerate(zip(got, expected, strict=True))
    suspects = {index: each for index, pair in pairs if not (each := _Difference(*pair)).is_explained}
    # With both signs, one of the two runs swaps any pair of values that lie closer than the disturbance.
    for seed, sign in product(range(_SEEDS), (1, -1)):
        if not suspects:
            break
        state = torch.get_rng_state()
        with _Disturbed(seed, sign):
            disturbed = run_module()
        is_random = not torch.equal(state, torch.get_rng_state())
        for index, difference in list(suspects.items()):
            difference.excuse(disturbed[index], is_random)
            if difference.is_explained:
                del suspects[index]
    return {index: str(difference) for index, difference in suspects.items()}


class _Difference:
    """The elements of one output that differ and have no excuse so far."""

    def __init__(self, got: np.ndarray, expected: np.ndarray) -> None:
        self._got, self._expected = got, expected
        self._has_wrong_shape = got.shape != expected.shape
        self._places = np.zeros(0, np.int64)  # In the flattened `expected`.
        if got.ndim == expected.ndim:
            self._places = np.flatnonzero(_are_apart(_fitted(got, expected), expected))
        self._count = len(self._places)

    @property
    def is_explained(self) -> bool:
        return not self._has_wrong_shape and len(self._places) <= _UNEXPLAINED_SHARE * self._count

    def excuse(self, disturbed: np.ndarray, is_random: bool) -> None:
        """Excuses the elements that the disturbance has moved about as far."""
        got, expected = self._got, self._expected
        if not got.ndim == expected.ndim == disturbed.ndim:
            return
        has_other_shape = disturbed.shape != expected.shape
        self._has_wrong_shape &= not has_other_shape
        disturbed = _fitted(disturbed, expected)
        if is_random and (has_other_shape or _are_apart(disturbed, expected).any()):
            self._places = self._places[:0]  # Two draws cannot be compared.
            return
        ours, theirs, moved = (
            each.take(self._places) for each in (_fitted(got, expected), expected, disturbed)
        )
        if expected.dtype.kind == "f":
            is_excused = _distances(ours, theirs) <= _ALLOWANCE * _distances(moved, theirs)
        else:
            is_excused = moved != theirs
        self._places = self._places[~is_excused]

    def __str__(self) -> str:
        got, expected = self._got, self._expected
        if self._has_wrong_shape:
            return f"shape {list(got.shape)} against {list(expected.shape)}"
        ours, theirs = _fitted(got, expected).take(self._places), expected.take(self._places)
        worst = _distances(ours, theirs).argmax()
        place = np.unravel_index(self._places[worst], expected.shape)
        return f"{ours[worst]:.6g} against {theirs[worst]:.6g} at {list(map(int, place))}"


def _fitted(array: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """`array` in the shape of `expected`, which also supplies what is missing. Shapes are judged apart."""
    if array.shape == expected.shape:
        return array
    common = tuple(slice(min(pair)) for pair in zip(array.shape, expected.shape, strict=True))
    fitted = expected.copy()
    fitted[common] = array[common]
    return fitted


def _are_apart(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    if expected.dtype.kind != "f":
        return values != expected
    tolerance = _FLOAT16_TOLERANCE if expected.dtype == np.float16 else _TOLERANCE
    least = tolerance * _small_magnitude(expected.ravel())
    return ~np.isclose(values, expected, tolerance, least, equal_nan=True)


def _distances(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        distances = np.abs(values.astype(np.float64) - expected)
    return np.where(
        (values == expected) | (np.isnan(values) & np.isnan(expected)), 0, np.fmin(distances, np.inf)
    )


def _small_magnitude(values: np.ndarray) -> float:
    """The scale for values near 0. A low quantile, so that scores are not judged like pixels beside them."""
    sample = np.abs(values[:: values.size // 20_000 * 2 + 1].astype(np.float64))
    sample = sample[(sample > 0) & (sample < np.inf)]
    return max(float(np.quantile(sample, 0.1)) if sample.size else 0, _LEAST_SCALE)


class _Disturbed(TorchFunctionMode):
    def __init__(self, seed: int, sign: int) -> None:
        super().__init__()
        self.generator, self.sign = torch.Generator().manual_seed(seed), sign

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", None)
        if name in _RANKINGS and args:
            args = (self._disturbed(args[0]), *args[1:])
        result = function(*args, **kwargs or {})
        return self._disturbed(result) if name in _SUMS else result

    def _disturbed(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        amount = self.sign * max(_DISTURBANCE, torch.finfo(tensor.dtype).eps)
        noise = torch.rand(tensor.shape, generator=self.generator).sub_(0.5).mul_(2 * amount).to(tensor)
        # The second term parts equal zeros.
        return tensor * (1 + noise) + noise * torch.finfo(tensor.dtype).eps

"""The distance between two tensors."""

import numpy as np


def is_float(array: np.ndarray) -> bool:
    # ml_dtypes' bfloat16 and float8 have the kind "V".
    return array.dtype.kind in "fV"


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """The largest `|got - want| / (|want| + typical magnitude of want)`.

    Infinite where the shapes differ, where only one side has a NaN or an infinity, and for unequal integers.
    """
    if got.shape != want.shape:
        return np.inf
    if not (is_float(got) or is_float(want)):
        return 0.0 if np.array_equal(got, want) else np.inf
    dtype = np.float64 if 8 in (got.itemsize, want.itemsize) else np.float32
    got, want = got.astype(dtype, copy=False).ravel(), want.astype(dtype, copy=False).ravel()
    magnitude = np.abs(want)
    with np.errstate(all="ignore"):
        errors = np.abs(np.subtract(got, want)) / (magnitude + _typical(magnitude))
    odd = np.isnan(errors)
    errors[odd] = 0 if np.array_equal(got[odd], want[odd], equal_nan=True) else np.inf
    return float(errors.max(initial=0))


def describe_difference(got: np.ndarray, want: np.ndarray) -> str:
    if got.shape != want.shape:
        return f"shape {list(got.shape)} against {list(want.shape)}"
    if not (is_float(got) or is_float(want)):
        return f"{np.count_nonzero(got != want)} of {got.size} elements differ"
    error = relative_error(got, want)
    return f"relative error {error:.2g}" if error < np.inf else "NaN or infinity on one side only"


def _typical(magnitude: np.ndarray) -> float:
    """The median, which a mask value such as -1e9 does not move.

    Its floor covers activations such as sigmoid, whose tiny results are exact only next to 1.
    """
    magnitude = magnitude[(magnitude > 0) & (magnitude < np.inf)]
    if not magnitude.size:
        return 1.0
    median = np.median(magnitude[:: magnitude.size // 10_000 * 2 + 1])
    return float(max(median, 1e-3 * min(magnitude.max(), 1)))

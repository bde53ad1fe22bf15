"""The distance between two tensors."""

import math

import numpy as np

_ALL_WHOLE_FROM = np.float32(2**24)
_LARGEST_OVER_MEAN = 5
# ONNX Runtime's sigmoid computes results near 0 from numbers near 0.5. So they are multiples of this step,
# and up to 1.4e-7 from the true value.
_SIGMOID_STEP, _SIGMOID_ERROR = 2**-25, 2e-7


def is_float(array: np.ndarray) -> bool:
    # ml_dtypes' bfloat16 and float8 have the kind "V".
    return array.dtype.kind in "fV"


def is_whole(values: np.ndarray) -> bool:
    return bool((np.isfinite(values) & (values == np.round(values))).all())


def relative_errors(got: np.ndarray, want: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """`|got - want| / (|want| + scale)`, for arrays of one shape.

    Infinite where only one side has a NaN or an infinity, and for unequal integers.
    """
    if not (is_float(got) or is_float(want)):
        return np.where(got == want, 0.0, np.inf)
    dtype = np.float64 if 8 in (got.itemsize, want.itemsize) else np.float32
    got, want = np.atleast_1d(got).astype(dtype, copy=False), np.atleast_1d(want).astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        errors = np.abs(got - want) / (np.abs(want) + scale)
    odd = np.isnan(errors)
    errors[odd] = np.where((got[odd] == want[odd]) | (np.isnan(got[odd]) & np.isnan(want[odd])), 0, np.inf)
    return errors


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """The largest error of a value inside a model, on the scale of the tensor's typical magnitude."""
    if got.shape != want.shape:
        return np.inf
    return float(relative_errors(got, want, typical(want)).max(initial=0))


def output_error(got: np.ndarray, want: np.ndarray, is_noisy: bool) -> float:
    if got.shape != want.shape:
        return np.inf
    return float(row_errors(output_errors(got, want).reshape(1, -1), is_noisy)[0])


def row_errors(errors: np.ndarray, is_noisy: bool) -> np.ndarray:
    """The largest in each row. Lower precision is allowed a few large errors, but not that many."""
    errors = errors.reshape(len(errors), math.prod(errors.shape[1:]))
    largest = errors.max(axis=1, initial=0)
    return (
        np.maximum(largest, _LARGEST_OVER_MEAN * errors.mean(axis=1)) if is_noisy and errors.size else largest
    )


def output_errors(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """The errors of an output of unknown meaning, which may hold several quantities side by side.

    A row, column or channel that stays within 1 may hold scores, so it is not judged on the scale of the
    pixels beside it. One that should hold only whole numbers may hold identifiers, so it must round to them.
    """
    if not (is_float(got) and is_float(want)):
        return relative_errors(got, want, 0.0)
    scale = np.full((1,) * want.ndim, typical(want), np.float32)
    # A large or a short float has little room for a fraction, so there being whole says nothing.
    has_fraction = (want != np.round(want)) | (np.abs(want) >= _ALL_WHOLE_FROM)
    has_fraction |= min(got.itemsize, want.itemsize) < 4
    is_large, must_be_equal = np.abs(want) > 1, np.zeros(scale.shape, bool)
    for axis in range(want.ndim):
        others = tuple(other for other in range(want.ndim) if other != axis)
        scale = np.where(is_large.any(axis=others, keepdims=True), scale, np.minimum(scale, 1))
        must_be_equal = must_be_equal | ~has_fraction.any(axis=others, keepdims=True)
    errors = relative_errors(got, want, scale)
    if ((want >= 0) & (want <= 1)).all():
        is_coarse = want % _SIGMOID_STEP == 0
        errors = np.where(is_coarse & (np.abs(got - want) <= _SIGMOID_ERROR), 0, errors)
    return np.where(must_be_equal & (np.round(got) != want), np.maximum(errors, 1), errors)


def describe_difference(got: np.ndarray, want: np.ndarray, error: float) -> str:
    if got.shape != want.shape:
        return f"shape {list(got.shape)} against {list(want.shape)}"
    if not (is_float(got) or is_float(want)):
        return f"{np.count_nonzero(got != want)} of {got.size} elements differ"
    return f"relative error {error:.2g}" if error < np.inf else "NaN or infinity on one side only"


def typical(array: np.ndarray) -> float:
    """The median magnitude, which a mask value such as -1e9 does not move.

    Its floor covers activations such as sigmoid, whose tiny results are exact only next to 1.
    """
    if array.dtype.kind in "OSU":
        return 1.0
    magnitude = np.abs(array.astype(np.float64 if array.itemsize == 8 else np.float32, copy=False))
    magnitude = magnitude[(magnitude > 0) & (magnitude < np.inf)]
    if not magnitude.size:
        return 1.0
    median = np.median(magnitude[:: magnitude.size // 10_000 * 2 + 1])
    return float(max(median, 1e-3 * min(magnitude.max(), 1)))

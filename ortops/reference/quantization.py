"""The quantization operators. Every step is float32, since a last bit can decide which way a half goes."""

from typing import Any

import numpy as np

from ortops import ops
from ortops.errors import OrtopsError
from ortops.reference.base import Array, compute


def _scale_and_qmax(op: Any, x: Array, scale: Array) -> tuple[Array, np.float32]:
    if not (scale >= 0).all():
        raise OrtopsError(f"{type(op).__name__}: scale: expected values >= 0, got {scale.min()}")
    shape = [size if axis == op.quant_axis else 1 for axis, size in enumerate(x.shape)]
    return scale.reshape(shape), np.float32(op.qmax or 2 ** (op.bit_length - 1) - 1)


@compute.register
def _quantize(op: ops.AbsMaxQuantize, x: Array, scale: Array) -> tuple[Array]:
    scale, qmax = _scale_and_qmax(op, x, scale)
    factor = qmax * np.reciprocal(np.where(scale <= np.float32(1e-30), scale + np.float32(1e-6), scale))
    if op.round_type == 0:
        return (np.clip(np.rint(factor * x), -qmax - 1, qmax),)
    levels = (factor * np.clip(x, -scale, scale)).astype(np.float64)
    return (np.trunc(levels + np.copysign(0.5, levels)),)


@compute.register
def _dequantize(op: ops.AbsMaxDequantize, x: Array, scale: Array) -> tuple[Array]:
    scale, qmax = _scale_and_qmax(op, x, scale)
    return (x * scale / qmax,)

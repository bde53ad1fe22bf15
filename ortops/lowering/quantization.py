"""The quantization operators."""

from typing import Any

from ortops import ops
from ortops.graph.builder import Builder
from ortops.graph.values import Value
from ortops.lowering.base import Outputs, lowers
from ortops.lowering.steps import round_half_away


def _scale_and_qmax(g: Builder, op: Any, x: Value, scale: Value) -> tuple[Value, int]:
    shape = [] if op.quant_axis < 0 else [-1] + [1] * (x.rank - op.quant_axis - 1)
    return g.op("Reshape", scale, shape), op.qmax or 2 ** (op.bit_length - 1) - 1


@lowers(ops.AbsMaxQuantize)
def _quantize(g: Builder, op: ops.AbsMaxQuantize, x: Value, scale: Value) -> Outputs:
    """It lowers to the arithmetic above."""
    scale, qmax = _scale_and_qmax(g, op, x, scale)
    # Not `1 / scale`: ONNX Runtime would merge that with the product, and round once less.
    factor = g.op("Reciprocal", g.where(scale > 1e-30, scale, scale + 1e-6)) * qmax
    if op.round_type == 0:
        return [g.clip(g.op("Round", factor * x), -qmax - 1, qmax)]
    return [round_half_away(g, factor * g.where(x > scale, scale, g.where(x < -scale, -scale, x)))]


@lowers(ops.AbsMaxDequantize)
def _dequantize(g: Builder, op: ops.AbsMaxDequantize, x: Value, scale: Value) -> Outputs:
    """It lowers to the arithmetic above."""
    scale, qmax = _scale_and_qmax(g, op, x, scale)
    return [x * scale / qmax]

"""The operators of quantized models.

Paddle's quantizers write `quantize_linear` with `onnx_format=True`, and the `fake_*` operators otherwise.
"""

import math
from functools import partial

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.levels import from_levels, integer_layer, integer_weight, to_levels
from ortops.exporters.paddle.values import Value
from ortops.paddle_format.program import Unsupported


def _highest_level(bit_length: int) -> int:
    if not 2 <= bit_length <= 16:
        raise Unsupported(f"bit_length = {bit_length}")
    return 2 ** (bit_length - 1) - 1


def _convert(
    quantizes: bool,
    g: Graph,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    accumulator: Value | None,
    state: Value | None,
    *,
    quant_axis: int,
    bit_length: int = 8,
    qmin: int = 0,
    qmax: int | None = None,
    round_type: int = 0,
    is_test: bool = True,
    only_observer: bool = False,
    moving_rate: float = 0,
) -> Value:
    """Paddle reads neither the zero point nor `qmin`; the accumulator and the state serve training."""
    if only_observer:
        return x
    if quantizes and not is_test:
        raise Unsupported("is_test = False: the model was saved in training mode")
    qmax = qmax or _highest_level(bit_length)
    if quantizes and round_type == 0 and qmax in (448, 57344):
        raise Unsupported(f"qmax = {qmax}, which means float8")
    if quantizes:
        return to_levels(g, x, scale, quant_axis, qmax, round_type)
    return from_levels(g, x, scale, quant_axis, qmax)


for _name, _quantizes in (("quantize_linear", True), ("dequantize_linear", False)):
    translates(_name, f"{_name}(X, Scale, ZeroPoint, InAccum, InState) -> Y")(partial(_convert, _quantizes))


def _rounded(
    g: Graph, x: Value, scale: Value, axis: int, bit_length: int, round_type: int, dequantizes: bool
) -> Value:
    qmax = _highest_level(bit_length)
    levels = to_levels(g, x, scale, axis, qmax, round_type)
    return from_levels(g, levels, scale, axis, qmax) if dequantizes else levels


def _by_own_maximum(
    per_channel: bool,
    dequantizes: bool,
    g: Graph,
    x: Value,
    *,
    bit_length: int,
    quant_axis: int = 0,
    round_type: int = 1,
    is_test: bool = False,
) -> tuple[Value, Value]:
    if is_test and per_channel and not dequantizes:
        raise Unsupported("is_test = True, with which Paddle takes the scales from the operator's own result")
    axis = g.axis(x, quant_axis) if per_channel else -1
    others = [other for other in range(x.rank) if other != axis]
    if x.constant is not None:  # a weight, which may be larger than what the builder folds
        largest = g.constant(np.abs(x.constant).max(tuple(others)))
    else:
        largest = g.op("ReduceMax", g.op("Abs", x), others, keepdims=0) if others else g.op("Abs", x)
    scale = g.reshape(largest, [-1])
    return _rounded(g, x, scale, axis, bit_length, round_type, dequantizes), scale


def _by_stored_scale(
    dequantizes: bool,
    g: Graph,
    x: Value,
    scale: Value,
    accumulator: Value | None = None,
    state: Value | None = None,
    *,
    bit_length: int,
    is_test: bool,
    round_type: int = 1,
    moving_rate: float = 0,
    window_size: int = 0,
) -> tuple[Value, Value]:
    if not is_test:
        raise Unsupported("is_test = False: the model was saved in training mode")
    return _rounded(g, x, scale, -1, bit_length, round_type, dequantizes), scale


for _name, _slots, _function in (
    ("quantize_abs_max", "X", partial(_by_own_maximum, False, False)),
    ("quantize_dequantize_abs_max", "X", partial(_by_own_maximum, False, True)),
    ("channel_wise_quantize_abs_max", "X", partial(_by_own_maximum, True, False)),
    ("channel_wise_quantize_dequantize_abs_max", "X", partial(_by_own_maximum, True, True)),
    ("quantize_range_abs_max", "X, InScale, Iter", partial(_by_stored_scale, False)),
    ("quantize_moving_average_abs_max", "X, InScale, InAccum, InState", partial(_by_stored_scale, False)),
    (
        "quantize_dequantize_moving_average_abs_max",
        "X, InScale, InAccum, InState",
        partial(_by_stored_scale, True),
    ),
):
    translates(f"fake_{_name}", f"fake_{_name}({_slots}) -> Out OutScale")(_function)


@translates("fake_dequantize_max_abs", "fake_dequantize_max_abs(X, Scale)")
def dequantize(g: Graph, x: Value, scale: Value, *, max_range: float) -> Value:
    """After a layer, `max_range` also holds the scale of its weights, and is not a whole number."""
    return _scaled(g, x, g.scalar(scale, scale.dtype) / max_range, -1)


@translates("fake_channel_wise_dequantize_max_abs", "fake_channel_wise_dequantize_max_abs(X, Scales*)")
def dequantize_channels(
    g: Graph,
    x: Value,
    scales: list[Value],
    *,
    quant_bits: list[int],
    quant_axis: int = 0,
    x_num_col_dims: int = 1,
) -> Value:
    """With one scale `x` is a weight. With two it is a layer's result, and the second is its input's."""
    if len(scales) not in (1, 2):
        raise Unsupported(f"{len(scales)} scales")
    axis, factors = g.axis(x, quant_axis if len(scales) == 1 else max(x_num_col_dims, 1)), scales[0]
    if len(scales) == 2:
        factors = factors * g.scalar(scales[1], factors.dtype)
    factors = factors / math.prod(map(_highest_level, quant_bits[: len(scales)]))
    return _scaled(g, x, factors, axis)


def _scaled(g: Graph, x: Value, factors: Value, axis: int) -> Value:
    if result := integer_layer(g, x, factors, axis) or integer_weight(g, x, factors, axis):
        return result
    shape = [] if axis < 0 else [-1] + [1] * (x.rank - axis - 1)
    return g.cast(x, factors.dtype) * g.reshape(factors, shape)


@translates("moving_average_abs_max_scale", "moving_average_abs_max_scale(X, InAccum, InState)")
def observe(
    g: Graph, x: Value, accumulator: Value | None, state: Value | None, *, moving_rate: float
) -> Value:
    return x

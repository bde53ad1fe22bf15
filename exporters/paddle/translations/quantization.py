"""Simulated quantization, which keeps its levels in floats."""

from functools import partial

from ortops import ops
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.arithmetic import round_half_away
from ortops.exporters.paddle.values import Value
from ortops.paddle_format.program import Unsupported


def _convert(
    operator: type[ops.AbsMaxQuantize | ops.AbsMaxDequantize],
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
    quantizes = operator is ops.AbsMaxQuantize
    if quantizes and not is_test:
        raise Unsupported("is_test = False: the model was saved in training mode")
    qmax = qmax or 2 ** (min(bit_length, 17) - 1) - 1
    if quantizes and round_type == 0 and qmax in (448, 57344):
        raise Unsupported(f"qmax = {qmax}, which means float8")
    x = g.cast(x, scale.dtype)  # weights may be saved as int8
    if not g.prefer_standard:
        attributes = {"quant_axis": quant_axis, "qmax": qmax, "round_type": round_type}
        return g.custom(operator, {"y": x.type}, x=x, scale=scale, **attributes)[0]
    scale = g.reshape(scale, [] if quant_axis < 0 else [-1] + [1] * (x.rank - quant_axis - 1))
    return _levels(g, x, scale, qmax, round_type) if quantizes else x * scale / qmax


def _levels(g: Graph, x: Value, scale: Value, qmax: int, round_type: int) -> Value:
    factor = 1 / g.where(scale > 1e-30, scale, scale + 1e-6) * qmax
    if round_type == 0:
        return g.clip(g.op("Round", factor * x), -qmax - 1, qmax)
    return round_half_away(g, factor * g.where(x > scale, scale, g.where(x < -scale, -scale, x)))


for _name, _operator in (
    ("quantize_linear", ops.AbsMaxQuantize),
    ("dequantize_linear", ops.AbsMaxDequantize),
):
    translates(_name, f"{_name}(X, Scale, ZeroPoint, InAccum, InState) -> Y")(partial(_convert, _operator))

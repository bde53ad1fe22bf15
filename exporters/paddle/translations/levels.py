"""Between values and whole levels: by ONNX's QuantizeLinear and DequantizeLinear wherever those can say it.

Paddle keeps its levels in floats, and so do our operators, which serve for the rest: levels of more than 8
bits, scales that are computed at run time, and levels that something other than a layer reads.
"""

import numpy as np

from ortops import ops
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.translations.convolution import conv
from ortops.exporters.paddle.translations.linear import flattening_matmul, matmul
from ortops.exporters.paddle.values import Call, Value, arguments_of, made_by, note_origin
from ortops.reference import compute

# Levels are stored unsigned, around this zero point. With signed weights that use all 8 bits, the sums in
# ONNX Runtime's integer kernels overflow on x86 processors that lack VNNI.
_ZERO = 128
# ONNX rounds halves to even. With a step that is shorter by two or three last bits, they go away from zero.
_SHORTENED = 1 - 2.0**-22
_SMALLEST_STEP = 1e-30  # Paddle replaces scales below it


def to_levels(g: Graph, x: Value, scale: Value, axis: int, qmax: int, round_type: int) -> Value:
    x, scale = g.cast(x, scale.dtype), g.reshape(scale, [-1])
    attributes = {"quant_axis": axis, "qmax": qmax, "round_type": round_type}
    if x.constant is not None and scale.constant is not None and x.dtype == np.float32:
        operator = ops.AbsMaxQuantize(x="x", scale="scale", y="y", **attributes)
        return g.constant(compute(operator, x.constant, scale.constant)[0])
    levels = g.ours(ops.AbsMaxQuantize, x=x, scale=scale, **attributes)
    note_origin(levels, Call(to_levels, {"x": x, "scale": scale, **attributes}))
    return levels


def from_levels(g: Graph, levels: Value, scale: Value, axis: int, qmax: int) -> Value:
    scale = g.reshape(scale, [-1])
    steps = scale / qmax
    if weight := integer_weight(g, levels, steps, axis):
        return weight
    pair = _integer_pair(g, levels)
    if pair and steps.constant is not None and steps.constant.tolist() == [pair[1]]:
        return pair[0]
    return g.ours(
        ops.AbsMaxDequantize, x=g.cast(levels, scale.dtype), scale=scale, quant_axis=axis, qmax=qmax
    )


def integer_weight(g: Graph, levels: Value, steps: Value, axis: int) -> Value | None:
    """`levels * steps` as a DequantizeLinear, if both are constant and the levels fit in 8 bits."""
    if levels.constant is None or steps.constant is None or steps.dtype != np.float32:
        return None
    stored = np.clip(np.nan_to_num(levels.constant), -_ZERO, _ZERO - 1).astype(np.int16)
    if not (np.array_equal(stored, levels.constant) and np.all(steps.constant >= 0)):
        return None
    step = steps.constant.reshape(() if axis < 0 else -1)
    zero = np.full(step.shape, _ZERO, np.uint8)
    unsigned = g.constant(stored + _ZERO, np.uint8, name=f"{levels.name}.levels")
    weight = g.op("DequantizeLinear", unsigned, g.constant(step), zero, axis=None if axis < 0 else axis)
    g.factors_of[weight] = stored, step.reshape(-1, *[1] * (levels.rank - axis - 1)) if axis >= 0 else step
    return weight


def _integer_pair(g: Graph, levels: Value) -> tuple[Value, np.float32] | None:
    """What `to_levels` took, after a QuantizeLinear and a DequantizeLinear, and the step of its levels."""
    made = arguments_of(levels, to_levels)
    if not made or made["scale"].count != 1 or made["scale"].constant is None:
        return None
    x, qmax = made["x"], made["qmax"]
    step = made["scale"].constant[0] / np.float32(qmax)
    if x.dtype != np.float32 or qmax >= _ZERO or not _SMALLEST_STEP < step < np.inf:
        return None
    halves_go_away = made["round_type"] == 1
    lowest = -qmax if halves_go_away else -qmax - 1
    is_bounded = lowest == -_ZERO or made_by(x) == "Relu"
    if not (is_bounded and _follows_a_convolution(x)):
        x = g.op("Max", x, lowest * step)
    if qmax < _ZERO - 1:
        x = g.op("Min", x, qmax * step)
    grid = np.float32(step * _SHORTENED if halves_go_away else step), np.uint8(_ZERO)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, *grid), *grid), step


def _follows_a_convolution(x: Value) -> bool:
    """Whether a quantizer may read `x` directly. After other nodes, a Max keeps it apart from them.

    ONNX Runtime would otherwise merge two quantizers into a third, round the bias of a MatMul, or take a
    Softmax from a table.
    """
    node = x.ir_value.producer()
    while node is not None and node.op_type in ("Relu", "Add", "BatchNormalization") and node.inputs[0]:
        node = node.inputs[0].producer()
    return node is None or node.op_type == "Conv"


def integer_layer(g: Graph, result: Value, factors: Value, axis: int) -> Value | None:
    """`result * factors`, if a layer made it from the levels of its input and of its weights.

    Paddle's calibration scales after the layer. ONNX's form scales both operands before it.
    """
    for layer, weights, channels in ((conv, "weight", 0), (matmul, "y", 1), (flattening_matmul, "y", 1)):
        made = arguments_of(result, layer)
        if not made or made.get("transpose_y") or not (pair := _integer_pair(g, made["x"])):
            continue
        is_last = layer is not conv or made.get("data_format", "").endswith("C")
        if axis not in (-1, result.rank - 1 if is_last else 1) or (channels and made[weights].rank != 2):
            return None
        weight = integer_weight(g, made[weights], factors / float(pair[1]), -1 if axis < 0 else channels)
        made["x"], made[weights] = pair[0], weight
        return weight and layer(g, **made)
    return None

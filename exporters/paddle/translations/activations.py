"""Activation functions."""

import math

from ortops import ops
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.values import Operand, Value
from ortops.paddle_format.program import Unsupported


@translates("relu6", "relu6(X)")
def relu6(g: Graph, x: Value, *, threshold: float = 6.0) -> Value:
    return g.clip(x, 0, threshold)


@translates("hardtanh", "brelu(X)")
def hardtanh(g: Graph, x: Value, *, t_min: float, t_max: float) -> Value:
    return g.clip(x, t_min, t_max)


@translates("leaky_relu", "leaky_relu(X, negative_slope=alpha)")
def leaky_relu(g: Graph, x: Value, *, negative_slope: float) -> Value:
    return g.op("LeakyRelu", x, alpha=float(negative_slope))


@translates("prelu", "prelu(X, Alpha)")
def prelu(g: Graph, x: Value, slope: Value, *, mode: str, data_format: str = "NCHW") -> Value:
    per_channel = [-1] + [1] * (x.rank - 2) * (data_format[:2] == "NC")
    shapes: dict[str, Operand] = {"all": [], "channel": per_channel, "element": g.shape(x, 1)}
    return g.op("PRelu", x, g.reshape(slope, shapes[mode]))


@translates("elu", "elu(X)")
def elu(g: Graph, x: Value, *, alpha: float) -> Value:
    return g.op("Elu", x, alpha=float(alpha))


@translates("celu", "celu(X)")
def celu(g: Graph, x: Value, *, alpha: float) -> Value:
    return g.where(x < 0, (g.op("Exp", x / alpha) - 1) * alpha, x)


@translates("selu", "selu(X)")
def selu(g: Graph, x: Value, *, scale: float, alpha: float) -> Value:
    return g.op("Selu", x, alpha=float(alpha), gamma=float(scale))


@translates("hardsigmoid", "hard_sigmoid(X)")
def hardsigmoid(g: Graph, x: Value, *, slope: float, offset: float) -> Value:
    return g.op("HardSigmoid", x, alpha=float(slope), beta=float(offset))


@translates("hardswish", "hard_swish(X)")
def hardswish(
    g: Graph, x: Value, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Value:
    if (threshold, scale, offset) == (6, 6, 3):
        return g.op("HardSwish", x)
    return x * g.clip(x + offset, 0, threshold) / scale


@translates("swish", "silu", "swish(X)", "silu(X)")
def swish(g: Graph, x: Value, *, beta: float = 1.0) -> Value:
    return x * g.op("Sigmoid", x if beta == 1 else x * beta)


@translates("softplus", "softplus(X)")
def softplus(g: Graph, x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    scaled = x if beta == 1 else x * beta
    smooth = g.op("Softplus", scaled)
    smooth = smooth if beta == 1 else smooth / beta
    # From 20 on, softplus(x) is x in float32 anyway.
    return smooth if threshold >= 20 else g.where(scaled > threshold, x, smooth)


@translates("mish", "mish(X, lambda_=threshold)")
def mish(g: Graph, x: Value, *, lambda_: float = 20.0) -> Value:
    return x * g.op("Tanh", softplus(g, x, beta=1, threshold=lambda_))


@translates("gelu", "gelu(X)")
def gelu(g: Graph, x: Value, *, approximate: bool = False) -> Value:
    """In the forms that ONNX Runtime fuses."""
    if approximate:
        return x * 0.5 * (g.op("Tanh", (x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * (g.op("Erf", x / math.sqrt(2)) + 1) * 0.5


@translates("logsigmoid", "logsigmoid(X)")
def logsigmoid(g: Graph, x: Value) -> Value:
    return -g.op("Softplus", -x)


@translates("softmax", "softmax(X)")
def softmax(g: Graph, x: Value, *, axis: int = -1, data_format: str = "") -> Value:
    return g.op("Softmax", x, axis=g.axis(x, axis))


@translates("log_softmax", "log_softmax(X)")
def log_softmax(g: Graph, x: Value, *, axis: int = -1) -> Value:
    return g.op("LogSoftmax", x, axis=g.axis(x, axis))


@translates("gumbel_softmax", "gumbel_softmax(X)")
def gumbel_softmax(g: Graph, x: Value, *, temperature: float, hard: bool, axis: int) -> Value:
    return g.ours(ops.GumbelSoftmax, x=x, temperature=temperature, hard=hard, axis=g.axis(x, axis))


@translates("dropout", "dropout(X, Seed, dropout_prob, mode=dropout_implementation)")
def dropout(
    g: Graph,
    x: Value,
    seed_tensor: Value | None,
    p: Operand,
    *,
    is_test: bool,
    mode: str = "downgrade_in_infer",
    seed: int = 0,
    fix_seed: bool = False,
) -> Value:
    rate = g.number(p, "a rate")
    if rate and not is_test:
        raise Unsupported("is_test = False: the model was saved in training mode")
    return x if mode == "upscale_in_train" or not rate else x * (1 - rate)


@translates("hardshrink", "hard_shrink(X)")
def hardshrink(g: Graph, x: Value, *, threshold: float) -> Value:
    size = g.op("Abs", x)
    return g.where(size >= threshold if g.version >= (3, 2) else size > threshold, x, 0)


@translates("softshrink", "softshrink(X, threshold=lambda)")
def softshrink(g: Graph, x: Value, *, threshold: float) -> Value:
    return x - g.clip(x, -threshold, threshold)


@translates("tanh_shrink", "tanh_shrink(X)")
def tanh_shrink(g: Graph, x: Value) -> Value:
    return x - g.op("Tanh", x)


@translates("stanh", "stanh(X)")
def stanh(g: Graph, x: Value, *, scale_a: float, scale_b: float) -> Value:
    return g.op("Tanh", x * scale_a) * scale_b


@translates("thresholded_relu", "thresholded_relu(X)")
def thresholded_relu(g: Graph, x: Value, *, threshold: float, value: float = 0) -> Value:
    return g.where(x > threshold, x, value)


@translates("maxout", "maxout(X)")
def maxout(g: Graph, x: Value, *, groups: int, axis: int = 1) -> Value:
    axis = g.axis(x, axis)
    grouped = g.reshape(x, [g.shape(x, 0, axis), g.size(x, axis) / groups, groups, g.shape(x, axis + 1)])
    return g.op("ReduceMax", grouped, [axis + 1], keepdims=0)

"""Normalisation layers."""

from ortops import ops
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.layout import channels_first
from ortops.exporters.paddle.values import Operand, Value
from ortops.paddle_format.program import Unsupported

_BATCH_NORM = "(X, Mean, Variance, Scale, Bias, data_format=data_layout) -> Y"


def _affine(
    g: Graph, x: Value, shape: Operand, scale: Value | None, bias: Value | None
) -> tuple[Value, Value]:
    """The scale and the bias in the given shape; absent ones are ones and zeros."""
    return (
        g.reshape(scale, shape) if scale else g.full(shape, 1, x.dtype),
        g.reshape(bias, shape) if bias else g.full(shape, 0, x.dtype),
    )


@translates("batch_norm", "sync_batch_norm", f"batch_norm{_BATCH_NORM}", f"sync_batch_norm{_BATCH_NORM}")
def batch_norm(
    g: Graph,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float,
    is_test: bool,
    data_format: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    momentum: float = 0,
) -> Value:
    if not use_global_stats and (trainable_statistics or not is_test):
        raise Unsupported("it uses the statistics of each batch: the model was saved in training mode")
    weights = (*_affine(g, x, g.shape(mean), scale, bias), mean, variance)
    return channels_first(
        g, x, data_format, lambda x: g.op("BatchNormalization", x, *weights, epsilon=epsilon)
    )


@translates("affine_channel", "affine_channel(X, Scale, Bias)")
def affine_channel(g: Graph, x: Value, scale: Value, bias: Value, *, data_layout: str) -> Value:
    scale, bias = _affine(g, x, [-1] + [1] * (x.rank - 2), scale, bias)
    return channels_first(g, x, data_layout, lambda x: x * scale + bias)


@translates("layer_norm", "layer_norm(X, Scale, Bias) -> Y")
def layer_norm(
    g: Graph, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float, begin_norm_axis: int
) -> Value:
    axis = g.axis(x, begin_norm_axis)
    shape = [-1] if axis == x.rank - 1 and scale and bias else g.shape(x, axis)
    return g.op("LayerNormalization", x, *_affine(g, x, shape, scale, bias), axis=axis, epsilon=epsilon)


@translates("instance_norm", "instance_norm(X, Scale, Bias) -> Y")
def instance_norm(
    g: Graph, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float, momentum: float = 0
) -> Value:
    return g.op("InstanceNormalization", x, *_affine(g, x, g.shape(x, 1, 2), scale, bias), epsilon=epsilon)


@translates("group_norm", "group_norm(X, Scale, Bias, data_format=data_layout) -> Y")
def group_norm(
    g: Graph,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float,
    groups: int,
    data_format: str = "NCHW",
) -> Value:
    def normalize(x: Value) -> Value:
        width = g.op("ReduceProd", g.shape(x, 1)) / groups
        y = instance_norm(g, g.reshape(x, [0, groups, width]), None, None, epsilon=epsilon)
        y = g.reshape(y, g.shape(x))
        per_channel = [-1] + [1] * (x.rank - 2)
        y = y * g.reshape(scale, per_channel) if scale else y
        return y + g.reshape(bias, per_channel) if bias else y

    return channels_first(g, x, data_format, normalize)


@translates("lrn", "lrn(X)")
def lrn(
    g: Graph, x: Value, *, n: int, k: float, alpha: float, beta: float, data_format: str = "NCHW"
) -> Value:
    def normalize(x: Value) -> Value:
        return g.ours(ops.CrossMapNorm, x=x, size=n, alpha=alpha, beta=beta, k=k)

    return channels_first(g, x, data_format, normalize)

"""Reductions and running sums."""

import math
from functools import partial

import numpy as np

from ortops import ops
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.creation import optional_type
from ortops.exporters.paddle.translations.sampling import grid_sample
from ortops.exporters.paddle.values import Operand, Type, Value, comes_from
from ortops.paddle_format.program import Unsupported


def _reduce(
    kind: str,
    g: Graph,
    x: Value,
    axis: "Operand | None" = None,
    *,
    keepdim: bool = False,
    reduce_all: bool = False,
    dtype: int | str = -1,
    in_dtype: int = -1,
) -> Value:
    axes = sorted(set([] if reduce_all or not x.rank else g.axes(x, axis or [])) or range(x.rank))
    if kind in ("all", "any"):
        flags = g.cast(g.cast(x, bool), np.int32)
        return _reduce("min" if kind == "all" else "max", g, flags, axes, keepdim=keepdim) > 0
    widened = np.int64 if kind == "sum" and x.dtype in (bool, np.int32) else x.dtype
    x = g.cast(x, optional_type(dtype) or widened)
    if kind == "mean" and x.dtype.kind != "f":
        raise Unsupported(f"a mean of {x.dtype}")
    if not axes:
        return x
    has_kernel = x.dtype == np.float32 and x.constant is None and kind in ("sum", "mean", "max", "min")
    # `ortops.optimize` turns a standard sum of weighted samples into DeformableAttention.
    if g.prefer_standard or not has_kernel or (kind == "sum" and comes_from(x, grid_sample, steps=3)):
        return g.op(f"Reduce{kind[0].upper()}{kind[1:]}", x, axes, keepdims=int(keepdim))
    shape = tuple(1 if at in axes else size for at, size in enumerate(x.shape) if keepdim or at not in axes)
    return g.custom(
        ops.Reduce, {"y": Type(x.dtype, shape)}, x=x, reduction=kind, axes=axes, keepdims=keepdim
    )[0]


for _kind in ("sum", "mean", "max", "min", "prod", "all", "any"):
    _legacy = f"reduce_{_kind}(X, AxisTensor|AxisTensorList*|dim, keepdim=keep_dim, dtype=out_dtype)"
    translates(_kind, _legacy)(partial(_reduce, _kind))
translates("amax", "reduce_amax(X, dim, keepdim=keep_dim, dtype=out_dtype)")(partial(_reduce, "max"))
translates("amin", "reduce_amin(X, dim, keepdim=keep_dim, dtype=out_dtype)")(partial(_reduce, "min"))
translates("logsumexp", "logsumexp(X, axis)")(partial(_reduce, "logSumExp"))
translates("mean_all", "mean(X)")(partial(_reduce, "mean"))


def _position(
    op_type: str,
    g: Graph,
    x: Value,
    axis: Operand,
    *,
    keepdims: bool,
    flatten: bool = False,
    dtype: int | str = -1,
) -> Value:
    if flatten:
        place = g.unsqueeze(g.op(op_type, g.reshape(x, [-1]), keepdims=0), range(x.rank * keepdims))
    else:
        place = g.op(op_type, x, axis=g.axis(x, axis), keepdims=int(keepdims))
    return g.cast(place, optional_type(dtype) or np.int64)


translates("argmax", "arg_max(X, axis)")(partial(_position, "ArgMax"))
translates("argmin", "arg_min(X, axis)")(partial(_position, "ArgMin"))


@translates("cumsum", "cumsum(X, axis)")
def cumsum(
    g: Graph,
    x: Value,
    axis: Operand,
    *,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    x = g.reshape(x, [-1]) if flatten else x
    return g.op("CumSum", x, g.axis(x, axis), exclusive=int(exclusive), reverse=int(reverse))


@translates("p_norm", "p_norm(X)")
def p_norm(
    g: Graph, x: Value, *, porder: float, axis: int, keepdim: bool, asvector: bool = False, epsilon: float = 0
) -> Value:
    """Paddle uses `epsilon` in the gradient only."""
    over = partial(_reduce, g=g, axis=[axis], keepdim=keepdim, reduce_all=asvector)
    if math.isinf(porder):
        return over("max" if porder > 0 else "min", x=g.op("Abs", x))
    if porder == 0:
        return over("sum", x=g.cast(~x.equals(0), x.dtype))
    if porder == 2:
        return g.op("Sqrt", over("sum", x=x * x))
    return over("sum", x=g.op("Abs", x) ** porder) ** (1 / porder)


@translates("norm", "norm(X)")
def normalize(g: Graph, x: Value, *, axis: int, epsilon: float) -> Value:
    return x / g.op("Sqrt", _reduce("sum", g, x * x, [axis], keepdim=True) + epsilon)

"""Reductions and running sums."""

import math
from functools import partial

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.creation import optional_type
from ortops.exporters.paddle.values import Operand, Value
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
    return g.op(f"Reduce{kind[0].upper()}{kind[1:]}", x, axes, keepdims=int(keepdim))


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
    keepdims: bool = False,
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


@translates("dist", "dist(X, Y)")
def dist(g: Graph, x: Value, y: Value, *, p: float) -> Value:
    return p_norm(g, x - y, porder=p, axis=0, keepdim=False, asvector=True)


@translates("frobenius_norm", "frobenius_norm(X, dim)")
def frobenius_norm(
    g: Graph,
    x: Value,
    axis: Operand,
    *,
    keep_dim: bool,
    reduce_all: bool,
    out_dtype: int = -1,
    in_dtype: int = -1,
) -> Value:
    return g.op("Sqrt", _reduce("sum", g, x * x, axis, keepdim=keep_dim, reduce_all=reduce_all))


@translates("norm", "norm(X)")
def normalize(g: Graph, x: Value, *, axis: int, epsilon: float) -> Value:
    return x / g.op("Sqrt", _reduce("sum", g, x * x, [axis], keepdim=True) + epsilon)

"""Element-wise arithmetic, comparisons and logic."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.values import Operand, Value
from ortops.paddle_format.program import Unsupported, element_type

# These have one name in both formats and in ONNX.
_UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log reciprocal relu sigmoid
    sign sin sinh softsign sqrt tan tanh"""
_TINY = 1e-8  # below it, log(1 + x) and exp(x) - 1 are x within float32's precision


def _unary(op_type: str, g: Graph, x: Value) -> Value:
    if x.dtype.kind == "f" or op_type in ("Abs", "Sign", "Relu"):
        return g.op(op_type, x)
    if op_type in ("Floor", "Ceil"):
        return x
    raise Unsupported(f"an input of type {x.dtype}")


for _name in _UNARY.split():
    translates(_name, f"{_name}(X)")(partial(_unary, _name.capitalize()))


@translates("square", "square(X)")
def square(g: Graph, x: Value) -> Value:
    return x * x


@translates("rsqrt", "rsqrt(X)")
def rsqrt(g: Graph, x: Value) -> Value:
    return 1 / g.op("Sqrt", x)


@translates("log2", "log2(X)")
def log2(g: Graph, x: Value) -> Value:
    """In double precision, so that a power of 2 gives a whole number."""
    return g.cast(g.op("Log", g.cast(x, np.float64)) / math.log(2), x.dtype)


@translates("log10", "log10(X)")
def log10(g: Graph, x: Value) -> Value:
    return g.cast(g.op("Log", g.cast(x, np.float64)) / math.log(10), g.declared[0].dtype)


@translates("log1p", "log1p(X)")
def log1p(g: Graph, x: Value) -> Value:
    """In double precision, and as x itself where even that would round 1 + x too much."""
    x = g.cast(x, np.float64)
    return g.cast(g.where(g.op("Abs", x) < _TINY, x, g.op("Log", x + 1)), g.declared[0].dtype)


@translates("expm1", "expm1(X)")
def expm1(g: Graph, x: Value) -> Value:
    x = g.cast(x, np.float64)
    return g.cast(g.where(g.op("Abs", x) < _TINY, x, g.op("Exp", x) - 1), g.declared[0].dtype)


@translates("logit", "logit(X)")
def logit(g: Graph, x: Value, *, eps: float) -> Value:
    x = g.clip(x, eps, 1 - eps) if eps else x
    return g.op("Log", x / (1 - x))


@translates("atan2", "atan2(X1, X2)")
def atan2(g: Graph, y: Value, x: Value) -> Value:
    """The angle within the first quadrant, mirrored by the signs. Those of zeros count too."""
    if y.dtype.kind != "f":
        raise Unsupported(f"an input of type {y.dtype}")
    rise, run = g.op("Abs", y), g.op("Abs", x)
    angle = g.where(rise.equals(run), g.op("Sign", rise) * (math.pi / 4), g.op("Atan", rise / run))
    angle = g.where(x + 1 / x < 0, math.pi - angle, angle)
    return g.where(y + 1 / y < 0, -angle, angle)


@translates("trunc", "trunc(X)")
def trunc(g: Graph, x: Value) -> Value:
    return g.where(x < 0, g.op("Ceil", x), g.op("Floor", x)) if x.dtype.kind == "f" else x


@translates("lerp", "lerp(X, Y, Weight)")
def lerp(g: Graph, x: Value, y: Value, weight: Value) -> Value:
    return x + weight * (y - x)


@translates("round", "round(X)")
def round_(g: Graph, x: Value, *, decimals: int = 0) -> Value:
    if decimals:
        raise Unsupported(f"decimals = {decimals}")
    if x.dtype.kind != "f":
        return x
    return g.op("Round", x) if g.version >= (3, 1) else round_half_away(g, x)


def round_half_away(g: Graph, x: Value) -> Value:
    even = g.op("Round", x)
    return g.where(g.op("Abs", x - even).equals(0.5), x + g.op("Sign", x) * 0.5, even)


@translates("pow", "pow(X, FactorTensor|factor)")
def power(g: Graph, x: Value, y: Operand) -> Value:
    return x ** g.scalar(y, x.dtype)


@translates("scale", "scale(X, ScaleTensor|scale)")
def scale(g: Graph, x: Value, factor: Operand, *, bias: float = 0, bias_after_scale: bool = True) -> Value:
    multiplier, offset = (g.scalar(g.tensor(each, np.float64), x.dtype) for each in (factor, bias))
    if bias and not bias_after_scale:
        x = x + offset
    if multiplier.constant != 1:
        x = x * multiplier
    if not bias or not bias_after_scale:
        return x
    return x + offset if bias > 0 else x - -offset  # the form in which `2 * x - 1` is recognised


@translates("increment", "increment(X, value=step)")
def increment(g: Graph, x: Value, *, value: float) -> Value:
    return x + value


@translates("clip", "clip(X, Min|min, Max|max)")
def clip(g: Graph, x: Value, low: Operand, high: Operand) -> Value:
    return g.clip(x, *(_bound(g, end, x.dtype) for end in (low, high)))


def _bound(g: Graph, end: Operand, dtype: np.dtype) -> Value:
    """An absent bound is saved as the largest float, which an integer cannot hold."""
    tensor = g.tensor(end, np.float64)
    return tensor if tensor.constant is None else g.constant(saturated(tensor.constant, dtype))


def saturated(numbers: Any, dtype: np.dtype) -> np.ndarray:
    array = np.asarray(numbers)
    if dtype.kind != "i" or array.dtype.kind != "f":
        return array.astype(dtype)
    limits = np.iinfo(dtype)
    with np.errstate(invalid="ignore"):
        inside = array.astype(dtype)
    return np.where(
        array >= limits.max, limits.max, np.where(array <= limits.min, limits.min, inside)
    ).astype(dtype)


@translates("cast", "cast(X, dtype=out_dtype)")
def cast(g: Graph, x: Value, *, dtype: int | str, in_dtype: int = -1) -> Value:
    return g.cast(x, element_type(dtype))


@translates("isnan", "isnan_v2(X)")
def isnan(g: Graph, x: Value) -> Value:
    return ~x.equals(x)


@translates("isinf", "isinf_v2(X)")
def isinf(g: Graph, x: Value) -> Value:
    return g.op("IsInf", x)


@translates("isfinite", "isfinite_v2(X)")
def isfinite(g: Graph, x: Value) -> Value:
    return (x - x).equals(0)


@translates("logical_not", "logical_not(X)")
def logical_not(g: Graph, x: Value) -> Value:
    return ~g.cast(x, bool)


@translates("bitwise_not", "bitwise_not(X)")
def bitwise_not(g: Graph, x: Value) -> Value:
    return ~x if x.dtype.kind == "b" else g.op("BitwiseNot", x)


@translates("where", "where(Condition, X, Y)")
def where(g: Graph, condition: Value, x: Value, y: Value) -> Value:
    return g.where(condition, x, y)


@translates("masked_fill")
def masked_fill(g: Graph, x: Value, mask: Value, value: Value) -> Value:
    return g.where(mask, g.cast(value, x.dtype), x)


@translates("add_n", "sum(X*)")
def add_n(g: Graph, terms: list[Value]) -> Value:
    return reduce(Value.__add__, terms)


def _remainder(g: Graph, x: Value, y: Value) -> Value:
    """With the sign of the divisor."""
    if x.dtype.kind != "f":
        return g.op("Mod", x, y)
    rest = g.op("Mod", x, y, fmod=1)
    return g.where(~rest.equals(0) & ~(rest < 0).equals(y < 0), rest + y, rest)


def _floor_divide(g: Graph, x: Value, y: Value) -> Value:
    if g.version < (2, 6):  # it rounded towards zero
        return trunc(g, x / y)
    quotient = (x - _remainder(g, x, y)) / y
    return g.op("Round", quotient) if x.dtype.kind == "f" else quotient


def _divide(g: Graph, x: Value, y: Value) -> Value:
    """Whether the quotient of integers is an integer depends on Paddle's version, so the file decides."""
    dtype = x.dtype if x.dtype.kind == "f" else g.declared[0].dtype
    return g.cast(x, dtype) / g.cast(y, dtype)


def _multiply(g: Graph, x: Value, y: Value) -> Value:
    return x & y if x.dtype.kind == "b" else x * y


def _not_equal(g: Graph, x: Value, y: Value) -> Value:
    return ~x.equals(y)


def _standard(op_type: str, g: Graph, x: Value, y: Value) -> Value:
    return g.op(op_type, x, y)


def _logical(op_type: str, g: Graph, x: Value, y: Value) -> Value:
    return g.op(op_type, g.cast(x, bool), g.cast(y, bool))


def _bitwise(op_type: str, g: Graph, x: Value, y: Value) -> Value:
    return g.op(op_type if x.dtype.kind == "b" else f"Bitwise{op_type}", x, y)


def _binary(combine: Callable[..., Value], g: Graph, x: Value, y: Value, *, axis: int = -1) -> Value:
    """A legacy `axis` says where the axes of the lower-ranked operand begin among those of the other."""
    if axis != -1:
        rank = max(x.rank, y.rank)
        x, y = (
            g.unsqueeze(v, range(v.rank, rank - g.axis(rank + 1, axis))) if v.rank < rank else v
            for v in (x, y)
        )
    dtype = np.promote_types(x.dtype, y.dtype) if x.dtype.kind == y.dtype.kind else x.dtype
    return combine(g, g.cast(x, dtype), g.cast(y, dtype))


# The name in .json files, the one in .pdmodel files if it differs, and the arithmetic.
_BINARY: list[tuple[str, str | None, Callable[..., Value]]] = [
    ("add", "elementwise_add", partial(_standard, "Add")),
    ("subtract", "elementwise_sub", partial(_standard, "Sub")),
    ("multiply", "elementwise_mul", _multiply),
    ("divide", "elementwise_div", _divide),
    ("floor_divide", "elementwise_floordiv", _floor_divide),
    ("remainder", "elementwise_mod", _remainder),
    ("maximum", "elementwise_max", partial(_standard, "Max")),
    ("minimum", "elementwise_min", partial(_standard, "Min")),
    ("elementwise_pow", None, partial(_standard, "Pow")),
    ("equal", None, partial(_standard, "Equal")),
    ("not_equal", None, _not_equal),
    ("less_than", None, partial(_standard, "Less")),
    ("less_equal", None, partial(_standard, "LessOrEqual")),
    ("greater_than", None, partial(_standard, "Greater")),
    ("greater_equal", None, partial(_standard, "GreaterOrEqual")),
    *((f"bitwise_{kind.lower()}", None, partial(_bitwise, kind)) for kind in ("And", "Or", "Xor")),
]
for _name, _legacy, _combine in _BINARY:
    translates(_name, f"{_legacy or _name}(X, Y)")(partial(_binary, _combine))

for _op_type in ("And", "Or", "Xor"):
    _name = f"logical_{_op_type.lower()}"
    translates(_name, f"{_name}(X, Y)")(partial(_logical, _op_type))

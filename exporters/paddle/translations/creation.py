"""Operators that make a tensor from numbers."""

from collections.abc import Sequence

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.arithmetic import saturated
from ortops.exporters.paddle.values import Operand, Value
from ortops.paddle_format.program import Unsupported, element_type

# What Paddle's tracer puts in a variable of a loop or branch that has no value yet.
_UNSET = np.float32(1.77113e27)


@translates("full", "fill_constant(ShapeTensor|ShapeTensorList*|shape, ValueTensor|value)")
def full(g: Graph, shape: Operand, value: Operand, *, dtype: int | str, str_value: str = "") -> Value:
    kind = element_type(dtype)
    if isinstance(value, Value):
        return g.full(shape, value, kind)
    if str_value:  # it is exact where `value` is a float32
        value = int(str_value) if str_value.lstrip("-").isdigit() and kind.kind == "i" else float(str_value)
    return g.full(shape, saturated(value, kind), kind)


@translates("full_with_tensor")
def full_with_tensor(g: Graph, value: Value, shape: Operand, *, dtype: str) -> Value:
    return g.full(shape, value, element_type(dtype))


@translates("full_int_array")
def full_int_array(g: Graph, *, value: list[int], dtype: str) -> Value:
    return g.constant(value, element_type(dtype))


@translates("empty", "empty(ShapeTensor|ShapeTensorList*|shape)")
def empty(g: Graph, shape: Operand, *, dtype: int | str) -> Value:
    return g.full(shape, 0, element_type(dtype))


@translates("full_like", "empty_like", "fill_any_like(X, value)", "fill_zeros_like(X)")
def full_like(g: Graph, x: Value, value: Operand = 0, *, dtype: int | str = -1) -> Value:
    return g.full(g.shape(x), value, optional_type(dtype) or x.dtype)


def optional_type(dtype: int | str) -> np.dtype | None:
    return None if dtype in (-1, "Undefined(ALL_DTYPE)") else element_type(dtype)


@translates("full_batch_size_like", "fill_constant_batch_size_like(Input)")
def full_batch_size_like(
    g: Graph,
    x: Value,
    *,
    shape: list[int],
    dtype: int | str,
    value: float,
    input_dim_idx: int,
    output_dim_idx: int,
    str_value: str = "",
) -> Value:
    sizes = [g.size(x, input_dim_idx) if axis == output_dim_idx else size for axis, size in enumerate(shape)]
    return full(g, sizes, value, dtype=dtype, str_value=str_value)


@translates("assign_value", "assign_value()")
def assign_value(
    g: Graph,
    target: Value | None = None,
    *,
    shape: list[int],
    dtype: int | str,
    values: Sequence[float] = (),
) -> Value | None:
    array = saturated(values, element_type(dtype)).reshape(shape)
    return None if array.size == 1 and array == _UNSET else g.constant(array)


@translates("arange", "range(Start, End, Step)")
def arange(g: Graph, start: Value, end: Value, step: Value, *, dtype: str | None = None) -> Value:
    kind = element_type(dtype) if dtype else start.dtype
    bounds = [g.scalar(each, kind) for each in (start, end, step)]
    if kind.kind == "i" and bounds[0].constant == 0 and bounds[2].constant == 1:
        return g.arange(bounds[1], kind)
    return g.op("Range", *bounds)


@translates("linspace", "linspace(Start, Stop, Num)")
def linspace(g: Graph, start: Value, stop: Value, number: Value, *, dtype: int | str) -> Value:
    """Paddle counts the first half up from the start, and the second half down from the stop."""
    kind = element_type(dtype)
    first, last = (g.cast(g.scalar(each, kind), np.float64) for each in (start, stop))
    count, index = g.scalar(number, np.float64), g.arange(number, np.float64)
    step = g.cast(g.scalar(stop, kind) - g.scalar(start, kind), np.float64) / g.clip(count - 1, 1, None)
    rising = (index < g.op("Floor", count / 2)) | count.equals(1)
    return g.cast(g.where(rising, first + step * index, last - step * (count - 1 - index)), kind)


@translates("eye", "eye(num_rows, num_columns)")
def eye(g: Graph, rows: Operand, columns: Operand, *, dtype: int | str) -> Value:
    height, width = g.scalar(rows), g.scalar(columns)
    diagonal = g.unsqueeze(g.arange(height), [1]).equals(g.arange(g.where(width < 0, height, width)))
    return g.cast(diagonal, element_type(dtype))


@translates("one_hot", "one_hot_v2(X, depth_tensor|depth)")
def one_hot(g: Graph, x: Value, depth: Operand, *, dtype: int = 5, allow_out_of_range: bool = False) -> Value:
    return g.cast(g.unsqueeze(x, [x.rank]).equals(g.arange(depth, x.dtype)), element_type(dtype))


@translates("one_hot(X, depth_tensor|depth)")
def one_hot_v1(
    g: Graph, x: Value, depth: Operand, *, dtype: int = 5, allow_out_of_range: bool = False
) -> Value:
    return one_hot(g, g.squeeze(x, [x.rank - 1]), depth, dtype=dtype)


@translates("gaussian", "gaussian_random(ShapeTensor|ShapeTensorList*|shape)")
def gaussian(g: Graph, shape: Operand, *, mean: float, std: float, dtype: int | str, seed: int = 0) -> Value:
    return _noise(g, "RandomNormalLike", shape, dtype, seed) * std + mean


@translates("uniform", "uniform_random(ShapeTensor|ShapeTensorList*|shape, min, max)")
def uniform(
    g: Graph,
    shape: Operand,
    low: Operand,
    high: Operand,
    *,
    dtype: int | str,
    seed: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 0,
) -> Value:
    if diag_num:
        raise Unsupported(f"diag_num = {diag_num}")
    noise = _noise(g, "RandomUniformLike", shape, dtype, seed)
    start, end = (g.scalar(each, noise.dtype) for each in (low, high))
    return noise * (end - start) + start


def _noise(g: Graph, op_type: str, shape: Operand, dtype: int | str, seed: int) -> Value:
    if seed:
        raise Unsupported(f"seed = {seed}, since ONNX Runtime would draw other numbers from it")
    return g.op(op_type, g.full(shape, 0, element_type(dtype)))


@translates("meshgrid", "meshgrid(X*) -> Out*")
def meshgrid(g: Graph, vectors: list[Value]) -> list[Value]:
    vectors = [g.reshape(vector, [-1]) for vector in vectors]
    shape = g.vector([g.shape(vector) for vector in vectors])
    others = [[other for other in range(len(vectors)) if other != axis] for axis in range(len(vectors))]
    return [g.expand(g.unsqueeze(vector, axes), shape) for vector, axes in zip(vectors, others, strict=True)]

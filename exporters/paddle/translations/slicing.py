"""Reading and writing slices."""

from collections.abc import Sequence
from typing import Any

from ortops import ops
from ortops.exporters.paddle.graph import END, Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.arithmetic import saturated
from ortops.exporters.paddle.translations.arrays import array_read
from ortops.exporters.paddle.translations.layout import stack
from ortops.exporters.paddle.values import Operand, Value, arguments_of
from ortops.paddle_format.program import Unsupported

_STARTS = "StartsTensor|StartsTensorList*|starts"
_ENDS = "EndsTensor|EndsTensorList*|ends"


@translates(
    "slice",
    "strided_slice",
    f"slice(Input, {_STARTS}, {_ENDS})",
    f"strided_slice(Input, {_STARTS}, {_ENDS}, StridesTensor|StridesTensorList*|strides)",
)
def slice_(
    g: Graph,
    x: Value | list[Value],
    starts: Operand,
    ends: Operand,
    steps: "Operand | None" = None,
    *,
    axes: list[int],
    decrease_axis: Sequence[int] = (),
    infer_flags: Sequence[int] = (),
) -> Value:
    if isinstance(x, list) or x.type.is_array:
        if not g.declared:
            raise Unsupported("a slice of a tensor array that is an array itself")
        return array_read(g, x, starts)
    bounds = _per_axis(g, x, axes, starts, ends, steps)
    indices = {axis: bounds.pop(axis)[0] for axis in sorted(g.axes(x, decrease_axis), reverse=True)}
    if bounds:
        x = g.slice(x, list(bounds), *zip(*bounds.values(), strict=True))
    for axis, index in indices.items():
        x = g.squeeze(x, [axis]) if x.shape[axis] == 1 and index.constant == 0 else g.take(x, index, axis)
    return x


def _per_axis(
    g: Graph, x: Value, axes: list[int], starts: Operand, ends: Operand, steps: "Operand | None"
) -> dict[int, tuple[Value, Value, Value]]:
    lists = [_scalars(g, each, len(axes)) for each in (starts, ends, steps or [1] * len(axes))]
    return {
        axis: (start, _end(g, x, axis, start, end, step), step)
        for axis, start, end, step in zip(g.axes(x, axes), *lists, strict=True)
    }


def _end(g: Graph, x: Value, axis: int, start: Value, end: Value, step: Value) -> Value:
    """Where ONNX must stop, to go backwards as Paddle does."""
    if step.constant is not None and step.constant > 0:
        return end
    # Paddle 2 saves x[::-1] as going backwards to -1, which in Paddle 3 and in ONNX is the last element.
    if g.version < (3, 0):
        end = g.where(end.equals(-1) & (step < 0), -END, end)
    if start.constant is not None and start.constant >= -1:
        return end
    # From a start before the axis Paddle takes nothing, and ONNX the first element.
    return g.where((start + g.size(x, axis) < 0) & (step < 0), 0, end)


def _scalars(g: Graph, operand: Operand, count: int) -> list[Value]:
    """A list of bounds, unpacked. One that was only packed for this operator is taken as it was."""
    if isinstance(operand, Value):
        operand = arguments_of(operand, stack).get("tensors", operand)
    if isinstance(operand, Sequence) and len(operand) == count:
        return [g.scalar(item) for item in operand]
    return [g.take(g.vector(operand), position, 0) for position in range(count)]


@translates("set_value")
def set_value(
    g: Graph,
    x: Value,
    starts: Operand,
    ends: Operand,
    steps: Operand,
    *,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
    shape: list[int],
    values: list[float],
) -> Value:
    content = g.constant(saturated(values, x.dtype).reshape(shape))
    return set_slice(
        g, x, content, starts, ends, steps, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes
    )


@translates(
    "set_value_with_tensor",
    "set_value(Input, ValueTensor, StartsTensorList*|starts, EndsTensorList*|ends, StepsTensorList*|steps)",
)
def set_slice(
    g: Graph,
    x: Value,
    content: Value | None,
    starts: Operand,
    ends: Operand,
    steps: Operand,
    *,
    axes: list[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    dtype: int = -1,
    shape: Sequence[int] = (),
    values: Sequence[float] = (),
) -> Value:
    if content is None:
        content = g.constant(saturated(values, x.dtype).reshape(shape))
    dropped = sorted(g.axes(x, decrease_axes))
    ranges = [
        (axis, start, g.where(start.equals(-1), END, start + 1) if axis in dropped else end, step)
        for axis, (start, end, step) in _per_axis(g, x, axes, starts, ends, steps).items()
    ]
    return _replaced(g, x, ranges, _aligned(g, g.cast(content, x.dtype), x.rank, dropped, none_axes))


def _aligned(g: Graph, content: Value, rank: int, dropped: list[int], added: Sequence[int]) -> Value:
    """Turns a value shaped for `x[i, None]`, where axes are dropped and added, into one for `x[i:i+1]`."""
    is_added = []
    for axis in range(rank):
        is_added += [True] * added.count(axis) + [False] * (axis not in dropped)
    is_added += [True] * sum(axis >= rank for axis in added)
    content = g.unsqueeze(content, range(len(is_added) - content.rank))
    is_added = [True] * (content.rank - len(is_added)) + is_added
    return g.unsqueeze(g.squeeze(content, [axis for axis, new in enumerate(is_added) if new]), dropped)


def _replaced(g: Graph, x: Value, ranges: Sequence[tuple[int, Value, Value, Value]], content: Value) -> Value:
    """`x` with `content` in the given ranges, put together one axis at a time."""
    if not ranges:
        return g.op("Expand", content, g.shape(x), shape=x.shape)
    (axis, start, end, step), *rest = ranges
    middle = _replaced(g, g.slice(x, [axis], start, end, step), rest, content)
    if step.constant == 1:
        before = g.slice(x, [axis], 0, start)
        after = g.slice(x, [axis], g.size(before, axis) + g.size(middle, axis), END)
        return g.op("Concat", before, middle, after, axis=axis, shape=x.shape)
    sources = g.arange(g.size(x, axis))
    places = g.slice(sources, [0], start, end, step)
    sources = g.op("ScatterElements", sources, places, g.arange(g.size(middle, axis)) + g.size(x, axis))
    return g.take(g.concat([x, middle], axis), sources, axis)


@translates("crop", "crop_tensor(X, Shape|ShapeTensor*|shape, Offsets|OffsetsTensor*|offsets)")
def crop(g: Graph, x: Value, shape: Operand, offsets: Operand) -> Value:
    sizes, starts = g.vector(shape), g.vector(offsets or [0] * x.rank)
    fields: dict[str, Any] = {}
    for name, vector in (("shape", sizes), ("offsets", starts)):
        fields |= {f"{name}_tensor": vector} if vector.constant is None else {name: vector.constant.tolist()}
    return g.ours(ops.CropTensor, x=x, **fields)


@translates("crop(X, Y, shape, Offsets|offsets)")
def crop_v1(g: Graph, x: Value, like: Value | None, shape: Operand, offsets: Operand) -> Value:
    return crop(g, x, g.shape(like) if like else shape, offsets)

"""Lists of tensors, tensor arrays and copies. An array is a Python list while its length is known."""

import numpy as np

from ortops.exporters.paddle.control_flow import Variable, branch, common_type, conform, type_of
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.values import Operand, Type, Value
from ortops.paddle_format.program import Unsupported


@translates("assign_out")
def assign_out(g: Graph, x: Value, target: Value) -> Value:
    return x


@translates("share_data", "memcpy", "memcpy_d2h", "memcpy_h2d", "share_data(X)", "memcpy(X)")
def move(g: Graph, x: Value, *, dst_place_type: int = 0) -> Value:
    return x


@translates("builtin.combine")
def combine(g: Graph, *tensors: Value) -> list[Value]:
    return list(tensors)


@translates("builtin.split")
def separate(g: Graph, tensors: list[Value]) -> tuple[Value, ...]:
    return tuple(tensors)


@translates("builtin.slice")
def pick(g: Graph, tensors: list[Value], *, index: int) -> Value:
    return tensors[index]


@translates("create_array")
def create_array(g: Graph, *, dtype: str) -> list[Value]:
    return []


@translates("array_length", "lod_array_length(X)")
def array_length(g: Graph, array: Value | list[Value]) -> Value:
    if isinstance(array, list):
        return g.constant([len(array)], np.int64)
    return g.unsqueeze(g.op("SequenceLength", array), [0])


@translates("array_write", "write_to_array(Array, X, I)")
def array_write(g: Graph, array: Value | list[Value], x: Value, index: Value) -> Variable:
    if isinstance(array, list) and index.constant is not None:
        position = index.constant.item()
        if not 0 <= position <= len(array):
            raise Unsupported(f"writing element {position} of an array of {len(array)}")
        return [*array[:position], x, *array[position + 1 :]]
    kind = common_type(type_of(array), type_of([x]))
    assert kind is not None
    kind = kind.without_symbols()
    length = array_length(g, array)
    inputs = [conform(g, array, kind), g.cast(x, kind.dtype)]
    if index is length:
        return g.emit("SequenceInsert", inputs, [kind])[0]
    at = g.scalar(index)
    longer = g.emit("SequenceInsert", [*inputs, at], [kind])
    (written,) = branch(
        g, at < length, lambda: g.emit("SequenceErase", [*longer, at + 1], [kind]), lambda: longer
    )
    return written


@translates("array_read", "slice_array_dense", "read_from_array(X, I)")
def array_read(g: Graph, array: Value | list[Value], index: Operand) -> Value:
    at = g.scalar(g.vector(index))
    if isinstance(array, list) and at.constant is not None:
        return array[at.constant.item()]
    sequence = _as_sequence(g, array)
    kind = Type(sequence.dtype, sequence.type.without_symbols().shape)
    return _restated(g, g.emit("SequenceAt", [sequence, at], [kind])[0])


@translates("array_to_tensor", "tensor_array_to_tensor(X)")
def array_to_tensor(g: Graph, array: Value | list[Value], *, axis: int, use_stack: bool = False) -> Value:
    first = array[0] if isinstance(array, list) else array
    axis = g.axis(first.rank + use_stack, axis)
    if isinstance(array, list) and use_stack:
        return g.stack(array, axis)
    if isinstance(array, list):
        return g.concat([each if each.rank else g.unsqueeze(each, [0]) for each in array], axis)
    new_axis = use_stack or not array.rank
    sizes = array.type.without_symbols().shape
    kind = Type(array.dtype, (*sizes[:axis], None, *sizes[axis + (not new_axis) :]))
    return _restated(g, g.emit("ConcatFromSequence", [array], [kind], axis=axis, new_axis=int(new_axis))[0])


def _as_sequence(g: Graph, array: Value | list[Value]) -> Value:
    if (kind := type_of(array)) is None:
        raise Unsupported("reading an empty array")
    return conform(g, array, kind)


def _restated(g: Graph, x: Value) -> Value:
    """Shape inference forgets the shapes in a sequence. A reshape that changes nothing brings them back."""
    return g.op("Reshape", x, [size if isinstance(size, int) else 0 for size in x.shape], shape=x.shape)

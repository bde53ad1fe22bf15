"""Sequences, in which exporters gather a loop's results. The sizes that all elements share are kept."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from onnx import TensorProto

from ortops.shapes.node import Node
from ortops.shapes.sizes import Tensor, join, unknown


def _sequence_of(tensor: Tensor) -> Tensor:
    return Tensor(tensor.dtype, containers=("sequence_type",), members=(tensor.with_shape(tensor.shape),))


def _member(node: Node) -> Tensor:
    sequence = node.input(0)
    return sequence.members[0] if sequence.members else Tensor(sequence.dtype)


def _empty(node: Node) -> Tensor:
    return replace(_sequence_of(Tensor(node.attribute("dtype", TensorProto.FLOAT))), members=())


def _concatenated(node: Node) -> Tensor:
    member = _member(node)
    if member.shape is None:
        return member
    shape, is_new = list(member.shape), node.attribute("new_axis", 0)
    axis = node.attribute("axis") % (len(shape) + is_new)
    shape[axis : axis + 1 - is_new] = [unknown()]
    return member.with_shape(shape)


def _split(node: Node) -> Tensor:
    tensor = node.input(0)
    if tensor.shape is None:
        return _sequence_of(tensor)
    shape, axis = list(tensor.shape), node.attribute("axis", 0) % len(tensor.shape)
    shape[axis : axis + 1] = [unknown()] if node.has_input(1) else [1] * node.attribute("keepdims", 1)
    return _sequence_of(tensor.with_shape(shape))


SEQUENCES: dict[str, Callable[[Node], Tensor]] = {
    "SequenceEmpty": _empty,
    "SequenceConstruct": lambda node: reduce(join, map(_sequence_of, filter(None, node.inputs))),
    "SequenceInsert": lambda node: join(node.input(0), _sequence_of(node.input(1))),
    "SequenceErase": lambda node: node.input(0),
    "SequenceAt": _member,
    "ConcatFromSequence": _concatenated,
    "SplitToSequence": _split,
}

"""Reading a graph on behalf of a rewrite. Each function raises NoMatch when the graph is not as asked."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from ortops.graph.constants import known
from ortops.graph.protos import kind_of

T = TypeVar("T")

# A number, a formula, or for an unknown size an object that equals only itself.
Size = Any

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


class NoMatch(Exception):
    """The graph is not what a rewrite looks for. Any other exception from a rewrite is an error."""


def expect(condition: Any) -> None:
    if not condition:
        raise NoMatch


def attempt(match: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return match(*arguments)
    except NoMatch:
        return None


def kind(node: ir.Node | None) -> str:
    return "" if node is None else kind_of(node.domain, node.op_type)


def opset(node: ir.Node) -> int:
    """The version of the standard operators in the node's model."""
    assert node.version is not None
    return node.version


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    given = node.attributes.get(name)
    if given is None:
        return default
    return list(given.value) if isinstance(given.value, tuple | list) else given.value


def optional(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    """An input, traced back through the nodes that only pass it on."""
    value = optional(node, index)
    if value is None:
        raise NoMatch
    return origin(value)


def origin(value: ir.Value) -> ir.Value:
    while (earlier := _passed_on(value)) is not None:
        value = earlier
    return value


def operands(node: ir.Node) -> list[ir.Value]:
    return [operand(node, index) for index in range(len(node.inputs))]


def _passed_on(value: ir.Value) -> ir.Value | None:
    node = value.producer()
    if node is None or (first := optional(node, 0)) is None:
        return None
    match kind(node):
        case "Identity":
            return first
        case "Concat" if len(node.inputs) == 1:
            return first
        case "Cast" | "CastLike" if value.dtype is not None and first.dtype == value.dtype:
            return first
    return None


def made_by(value: ir.Value, *kinds: str) -> bool:
    return kind(value.producer()) in kinds


def producer(value: ir.Value, *kinds: str) -> ir.Node:
    node = value.producer()
    if node is None or kind(node) not in kinds:
        raise NoMatch
    return node


def source(node: ir.Node, index: int, *kinds: str) -> ir.Node:
    """The node that makes an input."""
    return producer(operand(node, index), *kinds)


def before_views(value: ir.Value) -> ir.Value:
    """The earliest value that has the same elements in the same order."""
    while made_by(value, *VIEWS):
        value = operand(producer(value, *VIEWS))
    return value


def parts(value: ir.Value, along: int) -> list[ir.Value]:
    """What was concatenated along an axis to make `value`: if nothing was, the value itself."""
    if made_by(value, "Concat") and axis(node := producer(value, "Concat"), value) == along:
        return operands(node)
    return [value]


def shape(value: ir.Value, rank: int | None = None) -> tuple[Size, ...]:
    if value.shape is None or rank not in (None, len(value.shape)):
        raise NoMatch
    return tuple(size if isinstance(size, int) else size.value or object() for size in value.shape)


def size(value: ir.Value, axis: int) -> Size:
    sizes = shape(value)
    expect(-len(sizes) <= axis < len(sizes))
    return sizes[axis]


def may_equal(first: Sequence[Size], second: Sequence[Size]) -> bool:
    """Whether no two numbers differ. Tracers hide most equalities between sizes that vary.

    Use it only where sizes that did differ would stop the old nodes. Broadcasting does not.
    """
    pairs = zip(first, second, strict=False)
    fixed_pairs = (pair for pair in pairs if all(isinstance(size, int) for size in pair))
    return len(first) == len(second) and all(a == b for a, b in fixed_pairs)


def rank(value: ir.Value) -> int:
    return len(shape(value))


def fixed(size: Size) -> int:
    expect(isinstance(size, int))
    return size


def axis(node: ir.Node, value: ir.Value) -> int:
    """The node's axis in `value`, counted from the front."""
    given = attribute(node, "axis", 0)
    return given if given >= 0 else given + rank(value)


def constant(value: ir.Value) -> np.ndarray:
    array = known(value)
    if array is None:
        raise NoMatch
    return array


def scalar(value: ir.Value) -> Any:
    array = constant(value)
    expect(array.size == 1)
    return array.item()


def setting(node: ir.Node, index: int, name: str, default: Any = None) -> Any:
    """A constant that newer opsets take as an input and older ones as an attribute."""
    value = optional(node, index)
    return attribute(node, name, default) if value is None else constant(value).tolist()


def with_scalar(node: ir.Node) -> tuple[ir.Value, float]:
    """The operands of a binary node whose second is one number, or whose first is if the order is free."""
    expect(len(node.inputs) == 2)
    first, second = operands(node)
    if kind(node) in ("Add", "Mul", "Min", "Max") and known(second) is None:
        first, second = second, first
    number = constant(second)
    expect(number.ndim == 0 or number.ndim <= rank(first))  # Else it would add axes.
    return first, scalar(second)


def cut(node: ir.Node) -> tuple[int, ir.Value, ir.Value]:
    """The axis, start and end of a Slice that cuts one axis, in steps of 1."""
    expect(shape(operand(node, 1)) == (1,) and setting(node, 4, "steps", [1]) == [1])
    along, *others = np.ravel(setting(node, 3, "axes", [0])).tolist() or [0]
    expect(not others)
    return along if along >= 0 else along + rank(operand(node)), operand(node, 1), operand(node, 2)

"""Which Paddle operator made a value, so that a translation can see through those before it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ortops.graph.values import Operand, Size, Type, Value, onnx_type  # noqa: F401

_ORIGIN = "ortops.paddle_origin"


@dataclass(frozen=True)
class Call:
    """A Paddle operator's translation, and the arguments that this was given."""

    function: Callable[..., Any]
    arguments: dict[str, Any]


def note_origin(value: Value, call: Call) -> None:
    value.ir_value.meta.setdefault(_ORIGIN, call)


def arguments_of(value: Value, translation: Callable[..., Any]) -> dict[str, Any]:
    """What a translation was called with, if it made this value."""
    origin = value.ir_value.meta.get(_ORIGIN)
    return dict(origin.arguments) if origin and origin.function is translation else {}


def made_by(value: Value) -> str | None:
    """The type of the ONNX node that gives this value."""
    node = value.ir_value.producer()
    return None if node is None else node.op_type

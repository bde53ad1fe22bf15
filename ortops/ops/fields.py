"""The parts of an operator declaration: tensors, element types, attributes and conditions.

Shape patterns, derived defaults and conditions share one small expression language, Python's integer
arithmetic and logic. In it a capitalised name is a dimension, `*S` in a pattern binds all remaining
dimensions, `_` is any size, and a tensor's name is true when the node has that tensor.
"""

import ast
import dataclasses
import re
import typing
from collections.abc import Sequence
from dataclasses import MISSING, dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from onnx import AttributeProto, TensorProto, helper

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LARGEST_INT = 2**63 - 1

MAX_RANK = 16
# An entry of a pattern that binds a dimension, where any other is a formula.
SYMBOL = re.compile(r"\*?[A-Z]\w*")


def names_in(expression: str) -> list[str]:
    """The dimensions, attributes and tensors that an expression mentions, in order."""
    names = (node for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name))
    ordered = sorted(names, key=lambda name: name.col_offset)
    return list(dict.fromkeys(name.id for name in ordered if name.id != "len"))


@dataclass(frozen=True)
class Types:
    """A type variable: all tensors of a node that share it have the same one of these element types."""

    name: str
    members: tuple[int, ...]
    # Kernels that only move bytes take float16 as it is; for the others ORT casts around the CPU kernel.
    opaque: bool = False


FLOAT = Types("T", (TensorProto.FLOAT, TensorProto.FLOAT16))
COORDINATE = Types("TBox", FLOAT.members)
THRESHOLD = Types("TThreshold", FLOAT.members)
FLOAT32 = Types("float32", (TensorProto.FLOAT,))
INT32 = Types("int32", (TensorProto.INT32,))
INT64 = Types("int64", (TensorProto.INT64,))


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A `pattern` of None leaves the shape to the operator's own rule."""

    name: str
    is_output: bool
    pattern: str | None
    doc: str
    types: Types
    optional: bool
    variadic: bool = False
    on_host: bool = False

    @cached_property
    def dims(self) -> list[str]:
        return (self.pattern or "").split()


@dataclass(frozen=True)
class AttributeSpec:
    """An attribute. `default` is MISSING if it is required, and None if it may be absent or is derived."""

    name: str
    annotation: Any
    doc: str
    default: Any
    derived: str | None
    at_least: float | None
    above: float | None
    at_most: float | None
    length: int | None

    @cached_property
    def _value_type(self) -> Any:
        options = typing.get_args(self.annotation)
        return options[0] if type(None) in options else self.annotation

    @cached_property
    def is_list(self) -> bool:
        return typing.get_origin(self._value_type) is Sequence

    @cached_property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self._value_type) if typing.get_origin(self._value_type) is Literal else ()

    @cached_property
    def element(self) -> type:
        """bool, int, float or str."""
        if self.choices:
            return str
        element = typing.get_args(self._value_type)[0] if self.is_list else self._value_type
        return (typing.get_args(element) or (element,))[0]

    @cached_property
    def onnx_type(self) -> AttributeProto.AttributeType:
        name = {bool: "INT", int: "INT", float: "FLOAT", str: "STRING"}[self.element]
        return getattr(AttributeProto, name + "S" * self.is_list)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value allowed."""
        if self.element is bool:
            return 0, 1
        largest = _LARGEST_FLOAT if self.element is float else _LARGEST_INT
        least = -largest if self.at_least is None else self.at_least
        if self.above is not None:
            least = float(np.nextafter(np.float32(self.above), np.float32(np.inf)))
        return least, largest if self.at_most is None else self.at_most

    @cached_property
    def expectation(self) -> str:
        """The values allowed, in words."""
        if self.choices:
            return "one of " + ", ".join(f"'{choice}'" for choice in self.choices)
        if self.element is bool:
            return "0 or 1"
        limits = {">=": self.at_least, ">": self.above, "<=": self.at_most}
        limited = " and ".join(f"{sign} {limit}" for sign, limit in limits.items() if limit is not None)
        noun = "integer" if self.element is int else "finite float"
        if self.is_list:
            return f"{self.length or 'a list of'} {noun}s {limited}".strip()
        return f"{'an' if self.element is int else 'a'} {noun} {limited}".strip()

    def to_proto(self, value: Any) -> AttributeProto:
        convert = int if self.element is bool else self.element
        value = [convert(item) for item in value] if self.is_list else convert(value)
        return helper.make_attribute(self.name, value, attr_type=self.onnx_type)

    def allows(self, value: Any) -> bool:
        if self.choices:
            return value in self.choices
        if self.is_list != isinstance(value, list | tuple):
            return False
        items = value if self.is_list else [value]
        least, greatest = self.bounds
        number: Any = Real if self.element is float else Integral
        right_length = len(items) == self.length if self.length else len(items) <= MAX_RANK
        return right_length and all(isinstance(item, number) and least <= item <= greatest for item in items)


@dataclass(frozen=True)
class Require:
    """A condition on shapes and attributes. When it fails, the error blames `subject` and cites `meaning`."""

    subject: str
    expression: str
    meaning: str

    @cached_property
    def shown(self) -> list[str]:
        """The names whose values the error gives."""
        return list(dict.fromkeys([self.subject, *names_in(self.expression)]))


def one_element(subject: str, dims: str, unless: str = "") -> Require:
    """The tensor `subject`, whose pattern is `*dims`, must be a scalar or a vector of length 1."""
    options = [unless, f"len({dims}) == 0", f"(len({dims}) == 1 and {dims}[0] == 1)"]
    return Require(subject, " or ".join(filter(None, options)), "one element")


def _field(spec_type: type, default: Any, **details: Any) -> Any:
    return dataclasses.field(default=default, metadata={"spec_type": spec_type, **details})


def Input(
    pattern: str,
    doc: str,
    types: Types = FLOAT,
    *,
    default: Any = MISSING,
    variadic: bool = False,
    on_host: bool = False,
) -> Any:
    """Declares an input; `default=None` makes it optional. `on_host` keeps it in CPU memory under CUDA."""
    details = {"is_output": False, "variadic": variadic, "on_host": on_host}
    return _field(TensorSpec, default, pattern=pattern, doc=doc, types=types, **details)


def Output(pattern: str | None, doc: str, types: Types = FLOAT, *, default: Any = MISSING) -> Any:
    """Declares an output. A dimension that no input binds depends on data: the kernel allocates."""
    return _field(TensorSpec, default, is_output=True, pattern=pattern, doc=doc, types=types)


def attribute(
    doc: str,
    *,
    default: Any = MISSING,
    derived: str | None = None,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    length: int | None = None,
) -> Any:
    """Declares an attribute. `derived` is the expression that stands in when it is absent."""
    limits = {"at_least": at_least, "above": above, "at_most": at_most, "length": length}
    return _field(AttributeSpec, default, doc=doc, derived=derived, **limits)


def spec_of(field: dataclasses.Field[Any]) -> TensorSpec | AttributeSpec:
    details = dict(field.metadata)
    if details.pop("spec_type") is TensorSpec:
        return TensorSpec(name=field.name, optional=field.default is None, **details)
    return AttributeSpec(name=field.name, annotation=field.type, default=field.default, **details)

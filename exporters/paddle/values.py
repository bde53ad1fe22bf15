"""The tensors that translations pass around, with what is known about them at export."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx

if TYPE_CHECKING:
    from ortops.exporters.paddle.builder import Builder

# A size: a number, a symbol that stands for one number wherever it appears, or None for unknown.
Size: TypeAlias = int | str | None
# Paddle gives shapes, axes and bounds as tensors, as attributes, or as lists that mix the two.
Operand: TypeAlias = "Value | float | np.ndarray | Sequence[Value | float]"

LONGEST_SHAPE = 16


@dataclass(frozen=True)
class Type:
    """A tensor's type, or that of each tensor in an array."""

    dtype: np.dtype
    shape: tuple[Size, ...]
    is_array: bool = False

    def to_onnx(self) -> onnx.TypeProto:
        tensor = onnx.helper.make_tensor_type_proto(onnx_type(self.dtype), self.shape)
        return onnx.helper.make_sequence_type_proto(tensor) if self.is_array else tensor

    def without_symbols(self) -> Type:
        return Type(self.dtype, tuple(s if isinstance(s, int) else None for s in self.shape), self.is_array)


def onnx_type(dtype: npt.DTypeLike) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass(frozen=True)
class Call:
    """The Paddle operator that made a value: its translation and the arguments that this was given."""

    function: Callable[..., Any]
    arguments: dict[str, Any]


@dataclass(eq=False, repr=False)
class Value:
    """A tensor of the ONNX graph. Arithmetic and comparisons add nodes; numbers take the tensor's type."""

    builder: Builder
    name: str
    type: Type
    constant: np.ndarray | None = None
    sizes: list[Size] | None = None  # what is known of the elements of a shape, or of a part of one
    origin: Call | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> int | None:
        """The number of elements, if it is fixed."""
        fixed = [size for size in self.shape if isinstance(size, int)]
        return math.prod(fixed) if len(fixed) == self.rank else None

    def elements(self) -> list[Size] | None:
        """What is known of each element of a short integer tensor; None for any other tensor."""
        if self.dtype.kind != "i" or self.count is None or self.count > LONGEST_SHAPE or self.type.is_array:
            return None
        if self.constant is not None:
            return self.constant.ravel().tolist()
        return self.sizes or [None] * self.count

    def arguments_of(self, translation: Callable[..., Any]) -> dict[str, Any]:
        """What a translation was called with, if it made this value."""
        return dict(self.origin.arguments) if self.origin and self.origin.function is translation else {}

    def comes_from(self, translation: Callable[..., Any], steps: int) -> bool:
        """Whether that translation made this value, or one that lies at most `steps` operators before it."""
        if self.origin is None or self.origin.function is translation:
            return self.origin is not None
        lists = (each if isinstance(each, list) else [each] for each in self.origin.arguments.values())
        earlier = (item for items in lists for item in items if isinstance(item, Value))
        return steps > 0 and any(value.comes_from(translation, steps - 1) for value in earlier)

    def _combine(self, op_type: str, *operands: Operand) -> Value:
        return self.builder.op(op_type, *(self.builder.tensor(each, self.dtype) for each in operands))

    def __add__(self, other: Operand) -> Value:
        return self._combine("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self._combine("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._combine("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._combine("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        """Integers are truncated, as in ONNX."""
        return self._combine("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._combine("Div", other, self)

    def __pow__(self, other: Operand) -> Value:
        return self._combine("Pow", self, other)

    def __lt__(self, other: Operand) -> Value:
        return self._combine("Less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self._combine("Greater", self, other)

    def __ge__(self, other: Operand) -> Value:
        return self._combine("GreaterOrEqual", self, other)

    def equals(self, other: Operand) -> Value:
        return self._combine("Equal", self, other)

    def __and__(self, other: Value) -> Value:
        return self._combine("And", self, other)

    def __or__(self, other: Value) -> Value:
        return self._combine("Or", self, other)

    def __invert__(self) -> Value:
        return self._combine("Not", self)

    def __neg__(self) -> Value:
        return self._combine("Neg", self)

"""The tensors that a builder hands out, with what is known about them before the model runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir

from ortops.errors import Unsupported
from ortops.graph.protos import NO_NAMES

if TYPE_CHECKING:
    from ortops.graph.nodes import NodeBuilder

# A size: a number, a symbol that stands for one number wherever it appears, or None for unknown.
Size: TypeAlias = int | str | None
# Shapes, axes and bounds come as tensors, as numbers, or as lists that mix the two.
Operand: TypeAlias = "Value | ir.Value | float | np.generic | np.ndarray | Sequence[Value | float]"

LONGEST_SHAPE = 16
# Starts each symbol that a builder makes up. Those never reach the model.
MADE_UP = "?"
UNKNOWN_DTYPE = np.dtype(np.void)


@dataclass(frozen=True)
class Type:
    """A tensor's type, or that of each tensor in a sequence."""

    dtype: np.dtype
    shape: tuple[Size, ...]
    is_array: bool = False
    has_rank: bool = True  # Without one, `shape` means nothing.

    @classmethod
    def of(cls, value: ir.Value) -> Type:
        is_array = isinstance(value.type, ir.SequenceType)
        is_known = value.dtype and (is_array or isinstance(value.type, ir.TensorType))
        dtype = value.dtype.numpy() if value.dtype and is_known else UNKNOWN_DTYPE
        return cls(dtype, tuple(map(_size, value.shape or ())), is_array, value.shape is not None)

    def describe(self, value: ir.Value) -> None:
        """Writes the type on a value of onnx-ir."""
        if self.dtype != UNKNOWN_DTYPE:
            tensor = ir.TensorType(ir.DataType(onnx_type(self.dtype)))
            value.type = ir.SequenceType(tensor) if self.is_array else tensor
            sizes = [None if str(size).startswith(MADE_UP) else size for size in self.shape]
            value.shape = ir.Shape(sizes) if self.has_rank else None

    def to_onnx(self) -> onnx.TypeProto:
        shape = self.shape if self.has_rank else None
        tensor = onnx.helper.make_tensor_type_proto(onnx_type(self.dtype), shape)
        return onnx.helper.make_sequence_type_proto(tensor) if self.is_array else tensor

    def without_symbols(self) -> Type:
        return replace(self, shape=tuple(size if isinstance(size, int) else None for size in self.shape))


def _size(size: int | ir.SymbolicDim) -> Size:
    if isinstance(size, int):
        return size if size >= 0 else None
    return None if size.value in NO_NAMES else size.value


def onnx_type(dtype: npt.DTypeLike) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass(eq=False, repr=False)
class Value:
    """A tensor of the ONNX graph. Arithmetic and comparisons add nodes; numbers take the tensor's type."""

    builder: NodeBuilder
    ir_value: ir.Value
    type: Type
    constant: np.ndarray | None = None
    sizes: list[Size] | None = None  # what is known of the elements of a shape, or of a part of one

    __array_ufunc__ = None  # So that `array * value` reaches `__rmul__`.

    @property
    def name(self) -> str:
        return self.ir_value.name or ""

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        if not self.type.has_rank:
            raise Unsupported(f"the rank of '{self.name}' is not known before the model runs")
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> int | None:
        """The number of elements, if it is fixed."""
        fixed = [size for size in self.type.shape if isinstance(size, int)]
        return math.prod(fixed) if self.type.has_rank and len(fixed) == self.rank else None

    def elements(self) -> list[Size] | None:
        """What is known of each element of a short integer tensor; None for any other tensor."""
        if self.dtype.kind != "i" or self.count is None or self.count > LONGEST_SHAPE or self.type.is_array:
            return None
        if self.constant is not None:
            return self.constant.ravel().tolist()
        return self.sizes or [None] * self.count

    def _combine(self, op_type: str, *operands: Operand) -> Value:
        return self.builder.op(op_type, *(self.builder.tensor(each, self.dtype) for each in operands))

    def __add__(self, other: Operand) -> Value:
        return self._combine("Add", self, other)

    __radd__ = __add__

    def __sub__(self, other: Operand) -> Value:
        return self._combine("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._combine("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._combine("Mul", self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Value:
        """Integers are truncated, as in ONNX."""
        return self._combine("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._combine("Div", other, self)

    def __pow__(self, other: Operand) -> Value:
        return self._combine("Pow", self, other)

    def __lt__(self, other: Operand) -> Value:
        return self._combine("Less", self, other)

    def __le__(self, other: Operand) -> Value:
        return self._combine("LessOrEqual", self, other)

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

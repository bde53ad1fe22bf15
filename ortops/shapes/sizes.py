"""Symbolic sizes, and what is known about a tensor.

A size is an int or a sympy expression. One that nothing determines is a `sympy.Dummy`, equal only to itself.
"""

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any, Self, TypeAlias

import sympy
from onnx import TensorProto

Size: TypeAlias = int | sympy.Expr
Shape: TypeAlias = tuple[Size, ...]

# Sizes and axes are never longer; weights are, and stay unread.
MAX_VALUES = 64


@dataclass(frozen=True)
class Tensor:
    """What is known about a value. A `dtype` of 0 and a `shape` of None are unknown."""

    dtype: int = TensorProto.UNDEFINED
    shape: Shape | None = None
    values: tuple[Any, ...] | None = None
    """The elements of a scalar or a short vector. Integers may be symbolic."""
    containers: tuple[str, ...] = ()
    """The `TypeProto` fields around the tensor type, such as "sequence_type"."""
    members: "tuple[Tensor, ...] | None" = None
    """For a sequence: nothing if it is empty, else one tensor that describes every element."""

    def with_shape(self, shape: Iterable[Size] | None) -> Self:
        return replace(self, shape=None if shape is None else tuple(shape), values=None)

    def rank_only(self) -> Self:
        return self.with_shape(None if self.shape is None else unknowns(len(self.shape)))

    def elements(self) -> Shape | None:
        """The values of an integer vector: unknown ones if only its length is known."""
        match self.shape:
            case (int(length),) if self.values is None and length <= MAX_VALUES:
                return unknowns(length)
        return self.values


def join(first: Tensor, second: Tensor) -> Tensor:
    """What is known about a value that is one of the two. Unknown sizes of the first stay as they are."""
    if first == second:
        return first
    typed = replace(first if first.dtype else second, members=None)
    if first.members is not None and second.members is not None:
        both = first.members + second.members
        return replace(typed, members=both and (reduce(join, both),))
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return typed.with_shape(None)
    pairs = zip(first.shape, second.shape, strict=True)
    return typed.with_shape(a if a == b or is_unknown(a) else unknown() for a, b in pairs)


class Invented(sympy.Symbol):
    """A symbol that the model's author did not choose."""


def symbol(name: str, kind: type = sympy.Symbol) -> sympy.Symbol:
    return kind(name, integer=True, nonnegative=True)


def unknown() -> sympy.Dummy:
    """Any integer. It is not assumed to be a size, since -1 means something to Reshape and CropTensor."""
    return sympy.Dummy(integer=True)


def unknowns(count: int) -> Shape:
    return tuple(unknown() for _ in range(count))


def plain(size: Size) -> Size:
    return int(size) if isinstance(size, sympy.Integer) else size


def is_unknown(size: Size) -> bool:
    return isinstance(size, sympy.Expr) and _has_dummy(size)


@lru_cache(maxsize=4096)
def _has_dummy(size: sympy.Expr) -> bool:
    return bool(size.has(sympy.Dummy))


def is_negative(size: Size) -> bool:
    """Whether it is certain to be, term by term: sympy's reasoning about a sum takes a millisecond."""
    if not isinstance(size, sympy.Expr):
        return size < 0
    constant, terms = size.as_coeff_add()
    return bool(constant.is_negative) and all(term.is_nonpositive for term in terms)


def is_nonzero(size: Size) -> bool:
    return is_negative(size) or is_negative(-size)


def text(size: Size) -> str:
    if is_unknown(size):
        return "?"
    return str(size) if isinstance(size, int | sympy.Symbol) else _formula(size)


@lru_cache(maxsize=4096)
def _formula(size: sympy.Expr) -> str:
    odd_names = {name: symbol(f"({name})") for name in size.free_symbols if not str(name).isidentifier()}
    return str(size.xreplace(odd_names))


def shape_text(shape: Iterable[Size]) -> str:
    return f"[{', '.join(map(text, shape))}]"


def type_name(dtype: int) -> str:
    name = TensorProto.DataType.Name(dtype).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


class Constraints:
    """What holds in every run that has come this far: equalities between sizes, and lower bounds."""

    def __init__(self, outer: "Constraints | None" = None) -> None:
        """With `outer`, for code that may not run: what is learned here stays here."""
        self.replacements: ChainMap[sympy.Symbol, Size] = (
            outer.replacements.new_child() if outer else ChainMap()
        )
        self.least: ChainMap[Size, int] = outer.least.new_child() if outer else ChainMap()

    def note_size(self, size: Size, positive: bool = False) -> None:
        """A formula that is some tensor's size is not negative, whatever it looks like."""
        if not isinstance(size, int):
            self.least[size] = max(positive, self.least.get(size, 0))

    def is_at_least(self, size: Size, bound: int) -> bool:
        """Whether it is certain to be. `bound` is 0 or 1."""
        if isinstance(size, int):
            return size >= bound
        if self.least.get(size, -1) >= bound or is_negative(bound - 1 - size):
            return True
        return (size.is_Mul or size.is_Add) and all(self.is_at_least(part, bound) for part in size.args)

    def larger(self, first: Size, second: Size) -> Size:
        return self._extreme(sympy.Max, first, second, plain(first - second))

    def smaller(self, first: Size, second: Size) -> Size:
        return self._extreme(sympy.Min, first, second, plain(second - first))

    def _extreme(self, function: Any, first: Size, second: Size, lead: Size) -> Size:
        """sympy's own simplification of these takes milliseconds, and more when they are nested."""
        if self.is_at_least(lead, 0):
            return plain(first)
        if is_negative(lead - 1):
            return plain(second)
        if sympy.sympify(lead).has(function):
            return unknown()
        return function(first, second, evaluate=False)

    def resolve(self, size: Size) -> Size:
        while isinstance(size, sympy.Expr) and self.replacements:
            known = [name for name in size.free_symbols if name in self.replacements]
            if not known:
                break
            size = plain(size.xreplace({name: self.replacements[name] for name in known}))
        return size

    def apply(self, tensor: Tensor) -> Tensor:
        if tensor.shape is None or not self.replacements:
            return tensor
        values = tensor.values and tuple(map(self.resolve, tensor.values))
        return replace(tensor, shape=tuple(map(self.resolve, tensor.shape)), values=values)

    def equate(self, first: Size, second: Size) -> bool:
        """Records that two sizes are equal, or gives False. The model's own names win, then the first."""
        first, second = self.resolve(first), self.resolve(second)
        if first == second:
            return True
        is_free = isinstance(first, sympy.Dummy) or isinstance(second, sympy.Dummy)
        if not is_free and is_nonzero(first - second):
            return False
        pairs = [(second, first), (first, second)]
        pairs.sort(key=lambda pair: (not is_unknown(pair[0]), not isinstance(pair[0], Invented)))
        for name, value in pairs:
            if isinstance(name, sympy.Symbol) and not sympy.sympify(value).has(name):
                if is_unknown(name) or not is_unknown(value):
                    self.replacements[name] = value
                return True
        return self._solve(sympy.sympify(first - second))

    def _solve(self, difference: sympy.Expr) -> bool:
        constant, term = difference.as_coeff_Add()
        factor, name = term.as_coeff_Mul()
        if not name.is_Symbol:
            return True
        solution = plain(-constant / factor)
        if isinstance(solution, int):
            self.replacements[name] = solution
        return isinstance(solution, int)

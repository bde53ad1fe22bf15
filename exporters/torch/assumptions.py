"""What a trace assumes about sizes: formulas in the symbols that stand for its inputs' axes."""

import math
import operator
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import sympy

Values = Mapping[sympy.Symbol, Any]

# The Python function behind each class in torch's formulas. Those of two operands are folded over more.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], operator.pow),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["FloorToInt", "floor"], math.floor),
    **dict.fromkeys(["CeilToInt", "ceiling"], math.ceil),
    "TruncToInt": math.trunc,
    "RoundToInt": round,
    "ToFloat": float,
    "OpaqueUnaryFn_sqrt": math.sqrt,
    "Abs": abs,
    "Max": max,
    "Min": min,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Not": operator.not_,
}
_SIGNS = {
    **{"add": "+", "mul": "*", "pow": "**", "floordiv": "//", "truediv": "/", "mod": "%"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "and_": "and", "or_": "or"},
}
_LOOSE = {"+", "==", "!=", "<", "<=", ">", ">="}  # Their operands need no brackets.
_SAMPLES, _FEWEST_SAMPLES = 1000, 50


class BatchWasFixed(Exception):
    """An operator has fixed the batch because it is 1 in the example. Another example may keep it dynamic."""


@dataclass(frozen=True)
class Assumption:
    condition: sympy.Basic
    line: str | None = None
    """Where the module's code depends on it. None if one of torch's operators does."""
    is_required: bool = False
    """PyTorch raises an error where it does not hold, and does not take another path."""

    def __str__(self) -> str:
        text = evaluate(self.condition, {each: each for each in self.symbols}, _spelled)
        return f"{_bare(text)} ({self.line})" if self.line else _bare(text)

    @property
    def symbols(self) -> set[sympy.Symbol]:
        return self.condition.free_symbols

    def holds(self, values: Values) -> bool:
        try:
            return bool(evaluate(self.condition, values))
        except (ZeroDivisionError, ValueError):
            return False

    @property
    def is_a_least_size(self) -> bool:
        """Below an operator's least size the module has no result from which the model could differ."""
        parts = self.condition.args if isinstance(self.condition, sympy.And) else [self.condition]
        is_a_bound = all(isinstance(part, sympy.Rel) and part.rel_op != "==" for part in parts)
        return is_a_bound and self.is_required and not self.line


def worth_checking(assumptions: Sequence[Assumption]) -> list[Assumption]:
    """All of the module's own, and those of torch's operators that do not follow from the others.

    Operators ask much that is always so, such as `2 * (n // 2) <= n`, and that torch cannot prove. Their
    questions are about remainders and bounds, which sizes of every magnitude settle.
    """
    kept = [each for each in assumptions if each.line]
    others = [each for each in assumptions if not each.line and not each.is_a_least_size]
    samples = _samples({symbol for each in others for symbol in each.symbols})
    for each in sorted(others, key=lambda each: (sympy.count_ops(each.condition), str(each))):
        passing = list(filter(each.holds, samples))
        if len(passing) < len(samples):
            kept.append(each)
            if len(passing) >= _FEWEST_SAMPLES:
                samples = passing
    return kept


def always_holds(condition: sympy.Basic) -> bool:
    """For sizes from 1, as far as samples show."""
    samples = _samples(condition.free_symbols)
    return can_be_evaluated(condition) and all(map(Assumption(condition).holds, samples))


def _samples(symbols: set[sympy.Symbol]) -> list[Values]:
    generator, ordered = random.Random(0), sorted(symbols, key=str)
    return [
        {symbol: generator.randint(1, 2 ** generator.randint(1, 16)) for symbol in ordered}
        for _ in range(_SAMPLES)
    ]


def is_general_case(question: sympy.Basic, answer: Any) -> bool:
    """Whether an operator has merely found that it cannot take a shortcut, as for a size of 0 or 1.

    The general path, which the trace then follows, is right for those sizes too.
    """
    if not (isinstance(question, sympy.Rel) and isinstance(answer, bool)):
        return False
    fact = question if answer else question.negated
    if isinstance(fact, sympy.Eq | sympy.Ne):
        return isinstance(fact, sympy.Ne)
    return fact.lts in ((0, 1) if "=" not in fact.rel_op else (1, 2))


def is_size_one(question: sympy.Basic, answer: Any) -> bool:
    """Whether an operator has found that a dynamic size is 1 in the example.

    Its shortcut would fix that size, which is usually the batch. Told otherwise, it takes the general path.
    """
    is_equal = (isinstance(question, sympy.Eq) and answer is True) or (
        isinstance(question, sympy.Ne) and answer is False
    )
    return is_equal and 1 in question.args


def fixes_at_one(condition: sympy.Basic) -> bool:
    if not (isinstance(condition, sympy.Eq) and len(condition.free_symbols) == 1):
        return False
    [symbol] = condition.free_symbols
    return [bool(condition.subs(symbol, size)) for size in (1, 2, 3)] == [True, False, False]


@lru_cache(maxsize=1024)
def is_always_one(question: sympy.Basic) -> bool:
    """Whether it asks if the size of a slice is 1, and that is so for every tensor that is not empty."""
    if isinstance(question, sympy.Or):
        return any(map(is_always_one, question.args))
    if not (isinstance(question, sympy.Eq) and 1 in question.args):
        return False
    is_a_slice = any(type(part).__name__ in ("Min", "Max") for part in sympy.preorder_traversal(question))
    return is_a_slice and always_holds(question)


def can_be_evaluated(formula: sympy.Basic) -> bool:
    return all(
        part.is_Atom or type(part).__name__ in _FUNCTIONS for part in sympy.preorder_traversal(formula)
    )


def evaluate(formula: sympy.Basic, values: Values, apply: Callable[..., Any] = operator.call) -> Any:
    """The formula's value, where `apply(function, *operands)` does each step."""
    if formula.is_Symbol:
        return values[formula]
    if formula.is_Atom:
        return int(formula) if formula.is_Integer else float(formula) if formula.is_Number else bool(formula)
    function = _FUNCTIONS[type(formula).__name__]
    first, *others = (evaluate(operand, values, apply) for operand in formula.args)
    return reduce(lambda a, b: apply(function, a, b), others, first) if others else apply(function, first)


def _spelled(function: Callable[..., Any], *operands: Any) -> str:
    """One step of a formula as Python would write it."""
    if sign := _SIGNS.get(function.__name__):
        left, right = operands
        return (
            f"({_bare(left) if sign in _LOOSE else left} {sign} {_bare(right) if sign in _LOOSE else right})"
        )
    return f"{function.__name__.rstrip('_')}({', '.join(map(_bare, operands))})"


def _bare(text: Any) -> str:
    return str(text)[1:-1] if str(text).startswith("(") else str(text)

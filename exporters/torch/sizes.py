"""The axes of a traced module's inputs: which are fixed, what the others must satisfy, and sizes that do."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import sympy

from ortops.exporters.torch.assumptions import Assumption, Values, can_be_evaluated, evaluate, worth_checking

# How far from the example another size is sought. It exceeds the stride of any backbone.
_SEARCH = 260
_SMALL = 16

Place = tuple[int, int]  # The position of a tensor among the inputs, and one of its axes.


@dataclass(frozen=True)
class Axis:
    input: int
    index: int
    input_name: str
    example: int
    formula: sympy.Expr

    @property
    def place(self) -> Place:
        return self.input, self.index

    @property
    def symbol(self) -> sympy.Symbol:
        return sympy.Symbol(f"{self.input_name}_dim{self.index}", integer=True)


class Sizes:
    def __init__(self, axes: Sequence[Axis], assumptions: Iterable[Assumption]) -> None:
        self.axes = list(axes)
        # The axis from which each of the trace's symbols can be read, and how.
        self.sources: dict[sympy.Symbol, tuple[Axis, sympy.Expr]] = {}
        for axis in sorted(axes, key=lambda axis: not axis.formula.is_Symbol):
            if len(unknown := axis.formula.free_symbols) == 1 and not unknown <= self.sources.keys():
                [symbol] = unknown
                offset, factor = axis.formula.subs(symbol, 0), axis.formula.coeff(symbol)
                self.sources[symbol] = axis, sympy.floor((axis.symbol - offset) / factor)
        self.example = {
            symbol: int(formula.subs(axis.symbol, axis.example))
            for symbol, (axis, formula) in self.sources.items()
        }
        # Of equal conditions, one with a line of code says the most.
        ranked = sorted(assumptions, key=lambda each: (each.line is not None, not each.is_required))
        self._stated = list({each.condition: each for each in ranked}.values())
        self._traced_formulas = {axis.place: axis.formula for axis in axes}
        self.assumptions = [each for each in self._stated if set() < each.symbols <= self.example.keys()]
        self._fix(
            {s for each in self.assumptions if not can_be_evaluated(each.condition) for s in each.symbols}
        )
        self.groups: list[set[sympy.Symbol]] = []
        """The symbols that are left. Each moves alone if it can, or else with those that it is tied to."""
        stuck = {symbol for symbol in self.example if not self._can_move({symbol})}
        for symbol in list(self.example):
            if symbol not in self.example or any(symbol in group for group in self.groups):
                continue
            group = self._tied_to(symbol, stuck) if symbol in stuck else {symbol}
            if symbol not in stuck or self._can_move(group):
                self.groups.append(group)
            else:
                self._fix(group)

    def _tied_to(self, symbol: sympy.Symbol, stuck: set[sympy.Symbol]) -> set[sympy.Symbol]:
        group = {symbol}
        for _ in stuck:
            for each in self.assumptions:
                if isinstance(each.condition, sympy.Eq) and each.symbols & group:
                    group |= each.symbols & stuck
        return group

    def line_that_fixed(self, axis: Axis) -> str | None:
        symbols = self._traced_formulas[axis.place].free_symbols
        for each in self._stated:
            if not (each.line and isinstance(each.condition, sympy.Eq)):
                continue
            # If torch itself has put in the number, only that number still shows the connection.
            if each.symbols & symbols if symbols else each.condition.rhs == axis.example:
                return each.line
        return None

    def allows_one(self, places: set[Place]) -> bool:
        """Whether these axes are dynamic and may all be 1."""
        formulas = {axis.formula for axis in self.axes if axis.place in places}
        if not all(formula.is_Symbol for formula in formulas):
            return False
        if any(axis.formula.free_symbols & formulas for axis in self.axes if axis.place not in places):
            return False  # The trace has tied one of them to an axis that was 2 by chance.
        values = self.example | dict.fromkeys(formulas, 1)
        return all(each.holds(values) for each in self.assumptions)

    def _fix(self, symbols: set[sympy.Symbol]) -> None:
        numbers = {symbol: sympy.Integer(self.example.pop(symbol)) for symbol in symbols}
        self.axes = [replace(axis, formula=axis.formula.xreplace(numbers)) for axis in self.axes]
        self.sources = {symbol: source for symbol, source in self.sources.items() if symbol not in symbols}
        self.assumptions = [
            replace(each, condition=each.condition.xreplace(numbers))
            for each in self.assumptions
            if each.symbols - symbols
        ]

    def _can_move(self, symbols: Iterable[sympy.Symbol]) -> bool:
        return any(self.moved(self.example, symbols, direction) for direction in (1, -1))

    def moved(self, values: Values, symbols: Iterable[sympy.Symbol], direction: int) -> Values | None:
        """`values` with these sizes clearly larger or smaller, as far as the assumptions allow any."""
        symbols = set(symbols)
        concerned = [each for each in self.assumptions if each.symbols & symbols]
        for step in _steps(min(values[symbol] for symbol in symbols), direction):
            candidate = {**values, **{symbol: values[symbol] + step for symbol in symbols}}
            # A square image would hide a mix-up of height and width.
            is_square = any(
                _SMALL < candidate[s] == values[o] for s in symbols for o in values.keys() - symbols
            )
            if not is_square and all(each.holds(candidate) for each in concerned):
                return candidate
        return None

    def shapes(self, values: Values) -> dict[Place, int]:
        """The length of each axis, by input and index."""
        return {axis.place: evaluate(axis.formula, values) for axis in self.axes}

    def checks(self) -> Iterator[Assumption]:
        """All that the model must check, in the symbols of the axes themselves."""
        readings = {symbol: formula for symbol, (_, formula) in self.sources.items()}
        for axis in self.axes:
            if axis.formula.free_symbols and (expected := axis.formula.xreplace(readings)) != axis.symbol:
                yield Assumption(sympy.Eq(axis.symbol, expected, evaluate=False))
        for each in worth_checking(self.assumptions):
            yield replace(each, condition=each.condition.xreplace(readings))


def _steps(size: int, direction: int) -> range:
    """Odd steps come first, since they upset what is assumed about multiples. Small sizes go down to 1."""
    least = size // 8 | 1
    if direction > 0:
        return range(least, least + _SEARCH)
    if size <= _SMALL:
        return range(1 - size, 0)
    return range(-least, -min(size, least + _SEARCH), -1)

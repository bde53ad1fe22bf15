"""The declarations' expression language on symbolic sizes. cmake/generate_operators.py is its C++ twin."""

import ast
import itertools
import operator
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import sympy

from ortops.shapes.sizes import Size, is_negative, is_nonzero, plain, unknown

# A condition that the sizes do not decide yields the equalities that follow if it holds.
Verdict: TypeAlias = bool | list[tuple[Size, Size]]
Lookup: TypeAlias = Callable[[str], Any]

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.LShift: lambda a, b: a * 2**b},
}


@cache
def parse(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


def evaluate(node: ast.expr, lookup: Lookup) -> Any:
    """A size or a list. `lookup` gives None for a list of unknown length."""
    match node:
        case ast.Name(name):
            return lookup(name)
        case ast.Constant(value):
            return value
        case ast.List(items):
            return [evaluate(item, lookup) for item in items]
        case ast.Subscript(items, index):
            sizes, at = evaluate(items, lookup) or (), evaluate(index, lookup)
            return sizes[at] if isinstance(at, int) and -len(sizes) <= at < len(sizes) else unknown()
        case ast.Call(ast.Name("len"), [items]):
            sizes = evaluate(items, lookup)
            return unknown() if sizes is None else len(sizes)
        case ast.UnaryOp(ast.USub(), operand):
            return -evaluate(operand, lookup)
        case ast.BinOp(left, sign, right):
            first, second = evaluate(left, lookup), evaluate(right, lookup)
            if second == 0 and isinstance(sign, ast.FloorDiv | ast.Mod):
                return unknown()
            return plain(_ARITHMETIC[type(sign)](first, second))
    raise SyntaxError(f"declarations cannot use {ast.unparse(node)}")


def decide(node: ast.expr, lookup: Lookup) -> Verdict:
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return _negation(decide(operand, lookup))
        case ast.BoolOp(ast.And(), operands):
            return _conjunction([decide(operand, lookup) for operand in operands])
        case ast.BoolOp(ast.Or(), operands):
            return _disjunction([decide(operand, lookup) for operand in operands])
        case ast.Compare(first, signs, rest):
            pairs = itertools.pairwise(evaluate(operand, lookup) for operand in [first, *rest])
            return _conjunction([_compare(a, sign, b) for (a, b), sign in zip(pairs, signs, strict=True)])
    value = evaluate(node, lookup)
    return [] if isinstance(value, sympy.Expr) else bool(value)


def _negation(verdict: Verdict) -> Verdict:
    return not verdict if isinstance(verdict, bool) else []


def _conjunction(verdicts: list[Verdict]) -> Verdict:
    undecided = [verdict for verdict in verdicts if isinstance(verdict, list)]
    if False in verdicts or not undecided:
        return False not in verdicts
    return list(itertools.chain(*undecided))


def _disjunction(verdicts: list[Verdict]) -> Verdict:
    undecided = [verdict for verdict in verdicts if isinstance(verdict, list)]
    if True in verdicts or not undecided:
        return True in verdicts
    return undecided[0] if len(undecided) == 1 else []


def _compare(first: Size, sign: ast.cmpop, second: Size) -> Verdict:
    match sign:
        case ast.Eq():
            return _equal(first, second)
        case ast.NotEq():
            return _negation(_equal(first, second))
        case ast.Lt():
            return _less(first, second)
        case ast.Gt():
            return _less(second, first)
        case ast.LtE():
            return _negation(_less(second, first))
    return _negation(_less(first, second))


def _equal(first: Size, second: Size) -> Verdict:
    return first == second or (False if is_nonzero(first - second) else [(first, second)])


def _less(first: Size, second: Size) -> Verdict:
    return is_negative(first - second) or (False if is_negative(second - first - 1) else [])

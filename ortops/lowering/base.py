"""Leads from an operator's declaration to its lowering."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ortops import ops
from ortops.graph.values import Value

Outputs = Sequence[Value | None]
Lowering = TypeVar("Lowering", bound=Callable[..., Outputs])

LOWERINGS: dict[type[ops.Operator], Callable[..., Outputs]] = {}


def lowers(operator: type[ops.Operator]) -> Callable[[Lowering], Lowering]:
    """Registers `function(g, op, *inputs)`, which gives the outputs in the declaration's order.

    An absent input is None, a variadic one a list, and float16 has become float32. The function raises
    `Unsupported` for a setting that it cannot lower exactly. Its docstring goes on the operator's page.
    """

    def register(function: Any) -> Any:
        LOWERINGS[operator] = function
        return function

    return register


def describe(operator: type[ops.Operator]) -> str:
    """Whether, when and how the operator lowers, for the manual."""
    if operator not in LOWERINGS:
        return "It has no lowering, so the `standard` target refuses it."
    return inspect.getdoc(LOWERINGS[operator]) or ""

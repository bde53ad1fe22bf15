"""Python's arithmetic on sizes as ONNX nodes.

torch's exporter would compute floats in float32 and round `//` towards zero. Either changes a size now and
then: `int(77 * (640 / 77))` is 639 in one precision and 640 in the other, and `-(-n // 32)` stops
rounding up.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18
from torch.fx.experimental.symbolic_shapes import statically_known_true

op: Any = opset18  # Its annotations leave out Python constants.
_BOOL, _INT, _FLOAT = ir.DataType.BOOL, ir.DataType.INT64, ir.DataType.DOUBLE
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)

_ALIASES = {"sym_float": "float", "sym_max": "max", "sym_min": "min", "_sym_sqrt": "sqrt", "sym_not": "not_"}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_LOGIC = {"and_": "And", "or_": "Or", "not_": "Not"}
_PLAIN = {
    **{name: name.title() for name in ("add", "sub", "mul", "neg", "abs", "pow", "max", "min", "sqrt")},
    "truediv": "Div",
    "float": "Identity",
}
_ROUNDINGS = ("trunc", "floor", "ceil", "round")
_KNOWN = {*_COMPARISONS, *_PLAIN, *_ROUNDINGS, "ne", "mod", "floordiv"}


def emit(translation: Callable[..., Any], *inputs: Any) -> Any:
    """The target of the FX nodes that we add, and its own entry in the translation table."""
    return translation(*inputs)


def compute(function: Callable[..., Any], *operands: Any) -> Any:
    """Adds the nodes for a Python function of numbers and scalar values."""
    name = _name_of(function)
    if name in _LOGIC:
        return typed(getattr(op, _LOGIC[name])(*(_cast(each, _BOOL) for each in operands)), _BOOL)
    is_float = name in ("truediv", "sqrt", "float") or any(map(_is_float, operands))
    dtype = _FLOAT if is_float else _INT
    values = [_cast(each, dtype) for each in operands]
    if name in _COMPARISONS:
        return typed(getattr(op, _COMPARISONS[name])(*values), _BOOL)
    if name == "ne":
        return compute(operator.not_, compute(operator.eq, *values))
    if name in _ROUNDINGS:
        return typed(_rounded(name, values[0]) if is_float else op.Identity(values[0]), _INT)
    if name == "mod":
        remainder = op.Mod(*values, fmod=int(is_float))
        if is_float:  # That remainder has the sign of the dividend, and Python's that of the divisor.
            is_off = op.Less(op.Mul(remainder, values[1]), _cast(0, dtype))
            remainder = op.Add(remainder, op.Mul(values[1], op.Cast(is_off, to=dtype)))
        return typed(remainder, dtype)
    if name == "floordiv":
        quotient = op.Div(op.Sub(values[0], compute(operator.mod, *values)), values[1])
        return typed(op.Round(quotient) if is_float else quotient, dtype)
    return typed(getattr(op, _PLAIN[name])(*values), dtype)


def typed(value: Any, dtype: ir.DataType) -> Any:
    value.dtype = dtype
    return value


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", "")
    return _ALIASES.get(name, name)


def _is_float(operand: Any) -> bool:
    if isinstance(operand, ir.Value):
        return operand.dtype is not None and operand.dtype.is_floating_point()
    return isinstance(operand, float)


def _cast(operand: Any, dtype: ir.DataType) -> Any:
    if not isinstance(operand, ir.Value):
        return typed(op.Constant(value=ir.tensor(operand, dtype)), dtype)
    return operand if operand.dtype == dtype else typed(op.Cast(operand, to=dtype), dtype)


def _rounded(name: str, value: Any) -> Any:
    """By casts, since older runtimes have no `Floor` or `Ceil` for float64."""
    whole = op.Cast(op.Round(value) if name == "round" else value, to=_INT)
    if name == "floor":
        return op.Sub(whole, op.Cast(op.Less(value, op.Cast(whole, to=_FLOAT)), to=_INT))
    if name == "ceil":
        return op.Add(whole, op.Cast(op.Greater(value, op.Cast(whole, to=_FLOAT)), to=_INT))
    return whole


def make_exact(graph: torch.fx.Graph) -> None:
    """Hands to `compute` the steps on which torch's exporter differs from Python."""
    inexact = [node for node in graph.nodes if _is_inexact(node)]
    steps = set(inexact)
    for node in inexact:
        node.target, node.args = emit, (partial(compute, node.target), *_operands(node))
        if isinstance(value := node.meta["val"], torch.SymFloat):
            node.meta["val"] = torch.empty((), dtype=torch.float64, device="meta")
            # The translations of tensor operators expect float32.
            if others := {user for user in node.users if user not in steps and user.op != "output"}:
                others -= {user for user in others if user.target is torch.ops.aten.scalar_tensor.default}
                with graph.inserting_after(node):
                    narrow = graph.call_function(emit, (partial(_cast, dtype=ir.DataType.FLOAT), node))
                narrow.meta["val"] = value
                node.replace_all_uses_with(narrow, others.__contains__)


def _operands(node: torch.fx.Node) -> list[Any]:
    return [each for each in node.args if each is not None]  # `round(x)` is traced as `round(x, None)`.


def _is_inexact(node: torch.fx.Node) -> bool:
    if not isinstance(node.meta.get("val"), _NUMBERS) or _name_of(node.target) not in _KNOWN:
        return False
    operands = [each.meta["val"] if isinstance(each, torch.fx.Node) else each for each in _operands(node)]
    if node.target is round and len(operands) > 1:  # To a number of digits.
        return False
    if any(isinstance(each, float | torch.SymFloat) for each in (node.meta["val"], *operands)):
        return True
    if node.target is operator.floordiv:
        return not all(statically_known_true(each >= 0) for each in operands)
    return node.target in (math.floor, math.ceil)

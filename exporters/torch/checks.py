"""Turns assumptions into nodes that stop a run with a message.

ONNX has no assertion. But a runtime names the node that fails, so a check is a `Reshape` that is named after
its message and gets an impossible shape if the condition is false. Otherwise it yields 1, by which a tensor
is multiplied: that keeps the check from being removed as unused, and makes it run before what it protects.
"""

import re
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import onnx_ir as ir
import torch
from torch.fx import Graph, Node

from ortops.exporters.torch import private
from ortops.exporters.torch.arithmetic import compute, emit, op, typed
from ortops.exporters.torch.assumptions import Assumption, always_holds, evaluate
from ortops.exporters.torch.sizes import Axis, Sizes

# Older runtimes multiply no other types.
_MULTIPLIED_TYPES = {torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64}


def check_sizes(graph: Graph, inputs: Sequence[Node], sizes: Sizes) -> None:
    """Makes the inputs pass the checks of their sizes before anything reads them."""
    if not (checks := list(sizes.checks())):
        return
    first = next(node for node in graph.nodes if node.op != "placeholder")
    with graph.inserting_before(first):
        one = _add(graph, partial(_check_sizes, checks, sizes.axes), *inputs)
        read = [node for node in inputs if len(node.users) > 1]
        for node in read:
            gated = _multiplied(graph, node, one)
            node.replace_all_uses_with(gated, lambda user, own=(one, gated): user not in own)
    if not read:
        _guard_an_output(graph, one)


def check_assertions(graph: Graph, assumptions: Iterable[Assumption]) -> None:
    """Replaces the assertions on tensors' values, and on sizes that depend on values, with checks."""
    lines = {str(symbol): each.line for each in assumptions if each.line for symbol in each.symbols}
    checks: dict[Node, str] = {}
    for node in list(graph.nodes):
        if node.target in (private.SIZE_ASSERTION, *private.TENSOR_ASSERTIONS):
            if isinstance(node.args[0], Node) and (message := _message(node, lines)):
                checks[node.args[0]] = message
            graph.erase_node(node)
    if checks:
        with graph.inserting_before(graph.output_node()):
            one = _add(graph, lambda *conditions: _check_all(checks.values(), conditions), *checks)
        _guard_an_output(graph, one)


def _message(assertion: Node, lines: dict[str, str]) -> str | None:
    """None where it only restates what an operator promises, such as that a count is not negative."""
    text = str(assertion.args[1]) if len(assertion.args) > 1 else ""
    if assertion.target is not private.SIZE_ASSERTION:
        return f"an assertion has failed: {text}" if text else "an assertion has failed"
    if " >= 0 " in text:
        return None
    # Its text has the symbols of the first trace, which a second one may have renamed.
    symbols = re.findall(r"\bu\d+\b", text)
    if len(symbols) == 1 and symbols[0] in lines:
        return f"an assertion has failed ({lines[symbols[0]]})"
    if re.search(" [<>]=? ", text) and not lines.keys() & symbols:
        return None
    if "Piecewise" in text:  # The truth of a tensor's element.
        return "an assertion has failed"
    if always_holds(private.expression_of(assertion.args[0].meta["val"])):
        return None
    formula = text.partition(" expression ")[2].rpartition(" on node ")[0]
    return f"the export holds only where {formula}, in which u stands for a size that depends on values"


def _add(graph: Graph, translation: Any, *inputs: Node) -> Node:
    node = graph.call_function(emit, (translation, *inputs))
    node.meta["val"] = torch.empty((), dtype=torch.int64, device="meta")
    return node


def _multiplied(graph: Graph, node: Node, one: Node) -> Node:
    value = node.meta["val"]
    product = _add(
        graph, partial(_multiply, not torch.is_tensor(value) or value.dtype in _MULTIPLIED_TYPES), node, one
    )
    product.meta["val"] = value
    return product


def _guard_an_output(graph: Graph, one: Node) -> None:
    """Runtimes run every node that any output needs, so one output is enough."""
    end = graph.output_node()
    output = [node for node in end.all_input_nodes if node.op == "call_function"][-1]
    with graph.inserting_before(end):
        guarded = _multiplied(graph, output, one)
    end.replace_input_with(output, guarded)
    output.name, guarded.name = guarded.name, output.name  # The program finds its outputs by name.


def _check_sizes(checks: list[Assumption], axes: list[Axis], *inputs: Any) -> Any:
    needed = {symbol for each in checks for symbol in each.symbols}
    lengths = {
        axis.symbol: typed(op.Gather(op.Shape(inputs[axis.input]), axis.index), ir.DataType.INT64)
        for axis in axes
        if axis.symbol in needed
    }
    conditions = [evaluate(each.condition, lengths, compute) for each in checks]
    return _check_all([f"the export holds only where {each}" for each in checks], conditions)


def _check_all(messages: Iterable[str], conditions: Iterable[Any]) -> Any:
    return reduce(op.Mul, map(_check, messages, conditions))


def _check(message: str, condition: Any) -> Any:
    fails = op.Cast(op.Not(op.Cast(condition, to=ir.DataType.BOOL)), to=ir.DataType.INT64)
    # Two unknown sizes. An optimizer would deduce a single one from the input's, and drop the check.
    shape = op.Add(fails, op.Constant(value_ints=[1, 2]))
    one = op.Reshape(op.Constant(value_ints=[1, 1]), shape)
    one.producer().name = message
    return op.ReduceMax(one, keepdims=0)


def _multiply(is_direct: bool, value: Any, one: Any) -> Any:
    if is_direct:
        return op.Mul(value, op.Cast(one, to=value.dtype))
    return op.Cast(op.Mul(op.Cast(value, to=ir.DataType.INT64), one), to=value.dtype)

"""Activations, in each way that exporters spell them."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.constants import known
from ortops.optimizer.nhwc.layers import Activation
from ortops.optimizer.nhwc.readers import is_read_only_by

_HARD_SWISH = Activation("hard_swish", 1 / 6, 0.5)
_PLAIN = {kind: Activation(kind.lower()) for kind in ("Relu", "Sigmoid", "Mish")} | {"HardSwish": _HARD_SWISH}
KINDS = (*_PLAIN, "LeakyRelu", "PRelu", "Clip", "HardSigmoid", "Gelu", "Swish", "Mul")

_LARGEST = float(np.finfo(np.float32).max)
# GELU's factors are at most this many products away from its result.
_DEEPEST = 3


@dataclass(frozen=True)
class Spelling:
    """`nodes` compute `activation` of `x`, and nothing else reads what they make on the way."""

    activation: Activation
    x: ir.Value
    nodes: frozenset[ir.Node]


def activation_ending_at(root: ir.Node) -> Spelling:
    m.expect(m.kind(root) in KINDS and root.outputs[0].dtype in m.FLOATS)
    if root.op_type != "Mul":
        activation, x = _of_one_node(root), m.operand(root)
    else:
        activation, x = m.attempt(_gated, root) or _gelu(root)
    nodes = _nodes_between(x, root.outputs[0])
    m.expect(all(node.graph is root.graph for node in nodes))
    m.expect(all(is_read_only_by(node.outputs[0], nodes) for node in nodes - {root}))
    return Spelling(activation, x, frozenset(nodes))


def _of_one_node(node: ir.Node) -> Activation:
    match m.kind(node):
        case "LeakyRelu":
            return _with_numbers("leaky_relu", m.attribute(node, "alpha", 0.01))
        case "PRelu":
            return _with_numbers("leaky_relu", m.scalar(m.operand(node, 1)))
        case "HardSigmoid":
            return _with_numbers(
                "hard_sigmoid", m.attribute(node, "alpha", 0.2), m.attribute(node, "beta", 0.5)
            )
        case "Clip":
            bounds = (
                np.ravel(m.setting(node, 1, "min", -_LARGEST)),
                np.ravel(m.setting(node, 2, "max", _LARGEST)),
            )
            m.expect(bounds[0].size == bounds[1].size == 1 and bounds[0] <= bounds[1])
            return _with_numbers("clip", bounds[0].item(), bounds[1].item())
        case "Gelu":
            return Activation("gelu_tanh" if m.attribute(node, "approximate") == "tanh" else "gelu")
        case "Swish" if m.attribute(node, "alpha", 1) == 1:
            return Activation("silu")
    m.expect(m.kind(node) in _PLAIN)
    return _PLAIN[node.op_type]


def _with_numbers(name: str, *numbers: float) -> Activation:
    m.expect(all(map(math.isfinite, numbers)))
    return Activation(name, *numbers)


def _gated(product: ir.Node) -> tuple[Activation, ir.Value]:
    """x times a function of x."""
    for x, gate in (m.operands(product), m.operands(product)[::-1]):
        if m.made_by(gate, "Sigmoid") and m.operand(m.producer(gate, "Sigmoid")) is x:
            return Activation("silu"), x
        if m.made_by(gate, "HardSigmoid") and m.operand(ramp := m.producer(gate, "HardSigmoid")) is x:
            return replace(_of_one_node(ramp), name="hard_swish"), x
        if m.made_by(gate, "Tanh") and m.operand(m.source(m.producer(gate, "Tanh"), 0, "Softplus")) is x:
            return Activation("mish"), x
    raise m.NoMatch


def _gelu(product: ir.Node) -> tuple[Activation, ir.Value]:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or the same with tanh, with the factors in any order."""
    gate, curve = _gate_among(product.outputs[0], _DEEPEST)
    argument, slope = _scaled(m.operand(curve))
    if curve.op_type == "Erf":
        m.expect(_is_near(slope, math.sqrt(0.5)))
        name, x = "gelu", argument
    else:
        first, second = m.operands(m.producer(argument, "Add"))
        name, x = "gelu_tanh", first if _is_product(second, 0.044715, [first] * 3) else second
        m.expect(_is_near(slope, math.sqrt(2 / math.pi)))
        m.expect(x is first or _is_product(first, 0.044715, [second] * 3))
    m.expect(_is_product(product.outputs[0], 0.5, [x, gate]))
    return Activation(name), x


def _gate_among(value: ir.Value, depth: int) -> tuple[ir.Value, ir.Node]:
    """A factor of `value` that is 1 plus an Erf or a Tanh, and that node."""
    if m.made_by(value, "Add"):
        curve, number = m.with_scalar(m.producer(value, "Add"))
        m.expect(number == 1)
        return value, m.producer(curve, "Erf", "Tanh")
    for factor in m.operands(m.producer(value, "Mul")) if depth else ():
        if found := m.attempt(_gate_among, factor, depth - 1):
            return found
    raise m.NoMatch


def _scaled(value: ir.Value) -> tuple[ir.Value, float]:
    node = m.producer(value, "Mul", "Div")
    x, number = m.with_scalar(node)
    m.expect(number != 0)
    return x, number if node.op_type == "Mul" else 1 / number


def _is_product(value: ir.Value, coefficient: float, factors: list[ir.Value]) -> bool:
    pending, left, number = [value], list(factors), 1.0
    for _ in range(2 * len(factors) + 2):
        if not pending:
            return not left and _is_near(number, coefficient)
        factor = pending.pop()
        if factor in left:
            left.remove(factor)
        elif (array := known(factor)) is not None and array.shape in ((), (1,)):
            number *= array.item()
        elif m.made_by(factor, "Mul"):
            pending += m.operands(m.producer(factor, "Mul"))
        elif m.made_by(factor, "Pow") and (power := m.with_scalar(m.producer(factor, "Pow")))[1] == 3:
            pending += [power[0]] * 3
        else:
            break
    return False


def _is_near(number: float, wanted: float) -> bool:
    """Whether it is `wanted` written with about seven digits."""
    return math.isclose(number, wanted, rel_tol=3e-7)


def _nodes_between(x: ir.Value, result: ir.Value) -> set[ir.Node]:
    node = result.producer()
    if result is x or node is None or known(result) is not None:
        return set()
    inputs = (m.origin(each) for each in node.inputs if each is not None)
    return {node}.union(*(_nodes_between(x, each) for each in inputs))

"""Hard-swish and hard-sigmoid spelled with Clip."""

import numpy as np
import pytest

from support.patterns import RAMP, SWISH
from support.rewriting import (
    assert_equivalent,
    assert_left_alone,
    changed,
    exposing,
    op_types,
    optimized,
    parse,
)

X = np.array([*np.linspace(-8, 8, 129), 1e30, -1e30, np.inf, np.nan], np.float32)
FEEDS = {"x": X, "other": X[::-1].copy()}


@pytest.mark.parametrize(("opset", "expected"), [(11, {"HardSigmoid": 1, "Mul": 1}), (14, {"HardSwish": 1})])
@pytest.mark.parametrize(
    "tail",
    [
        "part = Mul(x, ramp)  y = Div(part, six)",
        "part = Mul(ramp, x)  y = Mul(sixth, part)",
        "part = Div(ramp, six)  y = Mul(x, part)",
        "part = Mul(x, sixth)  y = Mul(part, ramp)",
    ],
)
def test_hard_swish(tail, opset, expected):
    model = parse(changed(RAMP, "TAIL", tail), opset)
    result = optimized(model)
    assert op_types(result) == expected
    assert {tensor.name for tensor in result.graph.initializer} <= {"sixth"}
    assert_equivalent(model, result, FEEDS, tolerance=1e-6)


def test_clip_with_attributes():
    model = parse(changed(SWISH, "Clip(shifted, zero, six)", "Clip<min=0.0, max=6.0>(shifted)"), opset=9)
    result = optimized(model)
    assert op_types(result) == {"HardSigmoid": 1, "Mul": 1}
    assert_equivalent(model, result, FEEDS, tolerance=1e-6)


def test_hard_sigmoid_that_gates_another_tensor():
    model = parse(changed(RAMP, "TAIL", "part = Div(ramp, six)  y = Mul(other, part)"))
    result = optimized(model)
    assert op_types(result) == {"HardSigmoid": 1, "Mul": 1}
    assert_equivalent(model, result, FEEDS, tolerance=1e-6)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{3}", "{3.001}"),
        ("float[1] three", "float[1,1] three"),
        ("float[1] three = {3}", "float[2] three = {3, 2}"),
        ("{0}", "{-1}"),
        ("zero, six)", "zero, three)"),
        ("zero, six)", "zero)"),
        ("Mul(x, ramp)", "Mul(other, ramp)"),
        ("Div(part, six)", "Div(six, part)"),
        ("Div(part, six)", "Div(part, sixth)"),
        ("Add(", "Sub("),
        ("float[N] other", "float[1] three"),  # Now only a default.
        ("float", "double"),
    ],
)
def test_near_misses(old, new):
    assert_left_alone(parse(changed(SWISH, old, new)))


@pytest.mark.parametrize("name", ["shifted", "ramp", "part"])
def test_inner_value_is_an_output(name):
    assert_left_alone(exposing(parse(SWISH), name))


def test_inner_value_is_read_inside_a_branch():
    branch = "b () => (float[N] t) { t = Neg(ramp) }"
    text = changed(SWISH, "part = ", f"z = If<then_branch={branch}, else_branch={branch}>(flag)  part = ")
    assert_left_alone(exposing(parse(changed(text, "float[N] other", "bool flag")), "z"))

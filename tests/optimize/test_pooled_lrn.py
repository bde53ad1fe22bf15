"""LRN spelled as pad and pool."""

import pytest

from support.patterns import POOLED_LRN
from support.rewriting import (
    assert_equivalent,
    assert_left_alone,
    changed,
    exposing,
    op_types,
    optimized,
    parse,
)

AS_IN_PADDLE = changed(
    POOLED_LRN,
    "padded = Pad(view, pads)",
    """extra = Constant<value_ints=[2]>()  sides = Constant<value_ints=[0,2,0,1]>()
    axes = Constant<value_ints=[2,-3]>()
    deeper = Unsqueeze(view, extra)  wider = Pad(deeper, sides, , axes)  padded = Squeeze(wider, extra)""",
)
OWN_PADS = changed(POOLED_LRN, "]>(padded)", "], pads=[2,0,0,1,0,0], count_include_pad=1>(view)")


@pytest.mark.parametrize(
    "text",
    [
        POOLED_LRN,
        changed(POOLED_LRN, "0,0,2,0,0, 0,0,1", "0,0,0,0,0, 0,0,3"),
        changed(POOLED_LRN, "Mul(x, x)", "Pow(x, k)"),
        changed(POOLED_LRN, "Add(scaled, k)", "Add(k, scaled)"),
        changed(OWN_PADS, "padded = Pad(view, pads)", ""),
        AS_IN_PADDLE,
    ],
    ids=["plain", "window upward", "power", "commuted", "the pool's own padding", "Paddle"],
)
def test_spellings(text):
    model = parse(text)
    result = optimized(model)
    assert op_types(result) == {"CrossMapNorm": 1}
    assert_equivalent(model, result)


@pytest.mark.parametrize(
    "text",
    [
        changed(POOLED_LRN, "Mul(x, x)", "Mul(x, other)"),
        changed(POOLED_LRN, "Mul(x, x)", "Pow(x, beta)"),
        changed(POOLED_LRN, "Div(x,", "Div(other,"),
        changed(POOLED_LRN, "Pad(view, pads)", 'Pad<mode="edge">(view, pads)'),
        changed(POOLED_LRN, "Pad(view, pads)", "Pad(view, pads, k)"),
        changed(POOLED_LRN, "Pow(base, beta)", "Pow(beta, base)"),
        changed(POOLED_LRN, "{2,1,6,6,-1}", "{1,1,12,6,-1}"),
        changed(POOLED_LRN, "{2,1,6,6,-1}", "{2,1,36,6,-1}"),
        changed(changed(POOLED_LRN, "0,0,2,0,0, 0,0,1,0,0", "0,0,0,2,0, 0,0,0,1,0"), "[4,1,1]", "[1,4,1]"),
        changed(POOLED_LRN, "0,0,2,0,0, 0,0,1,0,0", "0,0,2,1,0, 0,0,1,-1,0"),
        changed(AS_IN_PADDLE, "[0,2,0,1]", "[1,2,-1,1]"),
        changed(OWN_PADS, "count_include_pad=1", "count_include_pad=0"),
    ],
    ids=range(12),
)
def test_near_misses(text):
    assert_left_alone(parse(text))


@pytest.mark.parametrize("name", ["squares", "padded", "means", "divisor"])
def test_inner_value_is_used(name):
    assert_left_alone(exposing(parse(POOLED_LRN), name))

"""LRN spelled as pad and pool."""

import pytest

from support.rewriting import (
    assert_equivalent,
    assert_left_alone,
    changed,
    exposing,
    op_types,
    optimized,
    parse,
)

LRN = """(float[2,6,6,6] x, float[2,6,6,6] other) => (float[2,6,6,6] y)
<int64[5] deep = {2,1,6,6,-1}, int64[10] pads = {0,0,2,0,0, 0,0,1,0,0}, int64[4] back = {2,6,6,6},
 float alpha = {0.7}, float k = {2}, float beta = {0.6}>
{
    squares = Mul(x, x)
    view = Reshape(squares, deep)
    padded = Pad(view, pads)
    pooled = AveragePool<kernel_shape=[4,1,1]>(padded)
    means = Reshape(pooled, back)
    scaled = Mul(means, alpha)
    base = Add(scaled, k)
    divisor = Pow(base, beta)
    y = Div(x, divisor)
}"""
OWN_PADS = changed(LRN, "]>(padded)", "], pads=[2,0,0,1,0,0], count_include_pad=1>(view)")


@pytest.mark.parametrize(
    "text",
    [
        LRN,
        changed(LRN, "0,0,2,0,0, 0,0,1", "0,0,0,0,0, 0,0,3"),
        changed(LRN, "Mul(x, x)", "Pow(x, k)"),
        changed(LRN, "Add(scaled, k)", "Add(k, scaled)"),
        changed(OWN_PADS, "padded = Pad(view, pads)", ""),
    ],
    ids=["plain", "window upward", "power", "commuted", "the pool's own padding"],
)
def test_spellings(text):
    model = parse(text)
    result = optimized(model)
    assert op_types(result) == {"CrossMapNorm": 1}
    assert_equivalent(model, result)


@pytest.mark.parametrize(
    "text",
    [
        changed(LRN, "Mul(x, x)", "Mul(x, other)"),
        changed(LRN, "Mul(x, x)", "Pow(x, beta)"),
        changed(LRN, "Div(x,", "Div(other,"),
        changed(LRN, "Pad(view, pads)", 'Pad<mode="edge">(view, pads)'),
        changed(LRN, "Pad(view, pads)", "Pad(view, pads, k)"),
        changed(LRN, "Pow(base, beta)", "Pow(beta, base)"),
        changed(LRN, "{2,1,6,6,-1}", "{1,1,12,6,-1}"),
        changed(LRN, "{2,1,6,6,-1}", "{2,1,36,6,-1}"),
        changed(changed(LRN, "0,0,2,0,0, 0,0,1,0,0", "0,0,0,2,0, 0,0,0,1,0"), "[4,1,1]", "[1,4,1]"),
        changed(LRN, "0,0,2,0,0, 0,0,1,0,0", "0,0,2,1,0, 0,0,1,-1,0"),
        changed(OWN_PADS, "count_include_pad=1", "count_include_pad=0"),
    ],
    ids=range(11),
)
def test_near_misses(text):
    assert_left_alone(parse(text))


@pytest.mark.parametrize("name", ["squares", "padded", "means", "divisor"])
def test_inner_value_is_used(name):
    assert_left_alone(exposing(parse(LRN), name))

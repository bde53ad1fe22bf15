"""Deformable attention spelled with GridSample."""

import pytest

from support.patterns import ATTENTION
from support.rewriting import (
    assert_equivalent,
    assert_left_alone,
    changed,
    exposing,
    op_types,
    optimized,
    parse,
    random_feeds,
)


def check(model):
    result = optimized(model)
    feeds = random_feeds(model)
    assert_equivalent(model, result, feeds, feeds | {"at": feeds["at"] / 4 + 0.5})
    return op_types(result)


@pytest.mark.parametrize("opset", [16, 20])
def test_every_transpose_goes(opset):
    assert check(parse(ATTENTION, opset)) == {"DeformableAttention": 1, "Reshape": 3}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Mul(samples, w)", "Mul(w, samples)"),
        ("Sub(doubled, one)", "Sub(doubled, two)"),
        ("Mul(at,", "Add(at,"),
    ],
)
def test_other_spellings(old, new):
    types = check(parse(changed(ATTENTION, old, new)))
    assert types["DeformableAttention"] == 1
    assert not {"GridSample", "Transpose"} & types.keys()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(grids, second)", "(grids, first)"),
        ("first = {0}, int64 second = {1}", "first = {1}, int64 second = {0}"),
        ("Gather<axis=3>", "Gather<axis=4>"),
        ("[0,2,1,3,4]>(g1)", "[0,1,2,3,4]>(g1)"),
        ("[0,2,1,3,4]>(g0)", "[0,2,1,4,3]>(g0)"),
        ("[0,2,1,3,4]>(weights)", "[2,0,1,3,4]>(weights)"),
        ("[0,2,1,3,4]>(weights)", "[0,2,3,1,4]>(weights)"),
        ("flat = {2,-1,6}", "flat = {2,-1,3}"),
        ("flat = {2,-1,6}", "flat = {1,-1,6}"),
        ("[0,2,1]>(f1)", "[2,0,1]>(f1)"),
        (
            "v0, v1 = Split<axis=1>(value, cells)",
            "c = Constant<value_ints=[4,12]>()  v1, v0 = Split<axis=1>(value, c)",
        ),
        ("(u0, u1)", "(u1, u0)"),
        ("y = Transpose<perm=[0,2,1]>", "y = Transpose<perm=[2,0,1]>"),
    ],
)
def test_unusual_layouts_keep_their_transposes(old, new):
    types = check(parse(changed(ATTENTION, old, new)))
    assert types["DeformableAttention"] == 1
    assert types["Transpose"] >= 6


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("GridSample(map1", "GridSample<align_corners=1>(map1"),
        ("GridSample(map1", 'GridSample<padding_mode="border">(map1'),
        ("GridSample(map0", 'GridSample<mode="nearest">(map0'),
        ("ReduceSum<", "ReduceMean<"),
        ("(weighted, last)", "(weighted, stack)"),
        ("Mul(samples, w)", "Add(samples, w)"),
        ("stack = {-2}", "stack = {-1}"),
        ("Concat<axis=-2>", "Concat<axis=-1>"),
        ("Concat<axis=-2>", "Concat<axis=2>"),
        ("float", "double"),
    ],
)
def test_near_misses(old, new):
    text = changed(ATTENTION, old, new)
    if "stack = {-1}" in new:
        text = changed(text, "Concat<axis=-2>", "Concat<axis=-1>")
    if "stack)" in new:
        text = changed(text, "{2,6,2}", "{2,6,4}")
    assert_left_alone(parse(text))


@pytest.mark.parametrize("cells", ["19", "S"])
def test_cells_past_the_last_level_are_ignored(cells):
    text = changed(ATTENTION, "16,2,3]", f"{cells},2,3]")
    text = changed(text, "int64[2] cells = {12,4}", "int64[1] a = {0}, int64[1] b = {12}, int64[1] c = {16}")
    slices = "s = Constant<value_ints=[1]>()  v0 = Slice(value, a, b, s)  v1 = Slice(value, b, c, s)"
    model = parse(changed(text, "v0, v1 = Split<axis=1>(value, cells)", slices))
    result = optimized(model)
    assert "Transpose" not in op_types(result)
    assert_equivalent(model, result, random_feeds(model, S=19))


def test_locations_in_float64_stay():
    text = changed(ATTENTION, "float[2,2,2,2,2,2] at", "double[2,2,2,2,2,2] at")
    assert_left_alone(parse(changed(text, "float one = {1}, float two", "double one = {1}, double two")))


def test_weights_that_broadcast_stay():
    text = changed(
        ATTENTION, "w = Reshape(by_head, shares)", "all = Reshape(by_head, shares)  w = ReduceMax(all, stack)"
    )
    assert_left_alone(parse(text))


@pytest.mark.parametrize("name", ["s1", "stacked", "weighted"])
def test_inner_value_is_used(name):
    assert_left_alone(exposing(parse(ATTENTION), name))


@pytest.mark.parametrize(("images", "queries"), [(2, 5), (1, 5), (2, 1), (1, 1)])
def test_weights_that_broadcast_only_in_some_runs(images, queries):
    model = parse("""(float[B,8,6,7] map, float[B,Q,4,2] grid, float[M,1,R,4] w) => (float[?,8,?] y)
    <int64[1] last = {-1}> {
        s = GridSample(map, grid)  p = Mul(s, w)  y = ReduceSum<keepdims=0>(p, last) }""")
    result = optimized(model)
    assert "DeformableAttention" in op_types(result)
    few_weights = random_feeds(model, B=2, Q=5, M=images, R=queries)
    assert_equivalent(model, result, few_weights, random_feeds(model, B=images, Q=queries, M=2, R=5))

"""The `cuda` target puts LongTopK in the place of TopK on a few long rows."""

import numpy as np
import pytest

from support.rewriting import assert_equivalent, assert_left_alone, op_types, optimized, parse


def top_k(shape, attributes="", dtype="float"):
    sizes = ", ".join("?" for _ in shape.split(","))
    return parse(f"""({dtype}[{shape}] x) => ({dtype}[{sizes}] values, int64[{sizes}] indices)
        <int64[1] k = {{2}}> {{ values, indices = TopK {attributes} (x, k) }}""")


@pytest.mark.parametrize(
    ("declared", "shape"), [("N, 8400", (3, 8400)), ("M", (70,)), ("1, 80, 5000", (1, 80, 5000))]
)
def test_long_rows(declared, shape):
    model = top_k(declared)
    result = optimized(model, "cuda")
    assert op_types(result) == {"LongTopK": 1}
    tied = np.random.default_rng(0).integers(0, 30, shape).astype(np.float32)
    assert_equivalent(model, result, {"x": tied}, tolerance=0)
    assert_left_alone(model, "any")


@pytest.mark.parametrize(
    "model",
    [
        top_k("N, 300"),
        top_k("1000, 8400"),
        top_k("N, Q, 8400"),
        top_k("4, 8400", "<axis = 0>"),
        top_k("N, 8400", "<largest = 0>"),
        top_k("N, 8400", "<sorted = 0>"),
        top_k("N, 8400", dtype="int64"),
    ],
)
def test_others_stay(model):
    assert_left_alone(model, "cuda")

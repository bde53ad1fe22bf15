"""The rewrites that lead ONNX Runtime around a slow kernel or fusion of its own."""

import numpy as np
import onnx
import onnxruntime
import pytest

from support.patterns import AFFINE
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


def types_in_onnxruntime(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return op_types(onnx.load(options.optimized_model_filepath))


def for_the_cpu(model):
    """Also checks that only that target has the rewrite, and that the targets of other devices undo it."""
    assert_left_alone(model, "any")
    assert_left_alone(model, "cuda")
    result = optimized(model, "cpu")
    for target in ("cuda", "standard"):
        undone = optimized(result, target)
        assert op_types(undone) == op_types(model)
        assert_equivalent(model, undone, random_feeds(model, N=2, M=70))
    return result


def arithmetic(first, second, op="Mul"):
    return parse(f"(float[{first}] a, float[{second}] b) => (float[?,?,?,?] y) {{ y = {op}(a, b) }}")


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
@pytest.mark.parametrize(
    "shapes", [("N,8,8,2", "N,1,1,2"), ("8,1,2", "N,8,8,2"), ("1,40,50,3", "3"), ("1,3,32,4", "N,1,1,4")]
)
def test_short_broadcast(shapes, op):
    model = arithmetic(*shapes, op)
    result = for_the_cpu(model)
    assert op_types(result) == {"Expand": 1, op: 1}
    assert_equivalent(model, result, *(random_feeds(model, N=count) for count in (0, 1, 3)), tolerance=0)


@pytest.mark.parametrize(
    "shapes",
    [
        ("N,8,8,2", "N,8,8,2"),
        ("N,8,8,2", "N,8,8,1"),
        ("N,8,8,16", "16"),
        ("N,8,W,2", "2"),
        ("N,8,1,2", "N,1,8,2"),
        ("N,32,2,2", "N,32,1,2"),
        ("1,8,8,2", "2"),
    ],
)
def test_other_broadcasts_stay(shapes):
    assert_left_alone(arithmetic(*shapes), "cpu")


NORM = """(float[2,5,4] a, float[2,5,4] b) => (float[2,5,4] y)
<float[4] gain = {1,2,3,4}, float[4] bias = {4,3,2,1}, float two = {2}, float tiny = {0.00001}>
{
    total = Add(a, b)
    y = LayerNormalization(total, gain, bias)
}"""
SPELLED_NORM = """mean = ReduceMean<axes=[-1]>(total)  centred = Sub(total, mean)  squares = Pow(centred, two)
    variance = ReduceMean<axes=[-1]>(squares)  safe = Add(variance, tiny)  spread = Sqrt(safe)
    unit = Div(centred, spread)  scaled = Mul(unit, gain)  y = Add(scaled, bias)"""


@pytest.mark.parametrize(
    ("text", "opset"),
    [(NORM, 17), (changed(NORM, "y = LayerNormalization(total, gain, bias)", SPELLED_NORM), 16)],
)
def test_residual_norm(text, opset, tmp_path):
    model = parse(text, opset)
    result = for_the_cpu(model)
    assert types_in_onnxruntime(result, tmp_path) == {"Sum": 1, "LayerNormalization": 1}
    assert_equivalent(model, result)


@pytest.mark.parametrize(
    ("old", "new"), [("float", "double"), ("2,5,4", "10,4"), ("LayerNormalization", "Max")]
)
def test_sums_that_are_not_fused_stay(old, new):
    assert_left_alone(parse(changed(NORM, old, new)), "cpu")


@pytest.mark.parametrize("opset", [9, 15])
def test_affine(opset):
    model = parse(AFFINE, opset)
    result = optimized(model)
    assert op_types(result) == {"Conv": 1, "Relu": 1, "BatchNormalization": 1}
    assert_equivalent(model, result, random_feeds(model, N=2, H=3), tolerance=1e-6)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Conv(x, w)", "Neg(x)"),
        ("float b = {0.3}", "float[4] b = {1,2,3,4}"),
        ("(scaled, b)", "(scaled, x)"),
        ("[1] a", "[1,1,1,1,1] a"),
    ],
)
def test_affine_near_misses(old, new):
    assert_left_alone(parse(changed(AFFINE, old, new)))


def test_affine_whose_product_is_used():
    assert_left_alone(exposing(parse(AFFINE), "scaled"))


SOFTMAX = "(float[N,16,4,M] x) => (float[N,16,4,M] y) { y = Softmax<axis=1>(x) }"


@pytest.mark.parametrize(("opset", "axis"), [(13, 1), (18, -3)])
def test_short_softmax(opset, axis):
    model = parse(changed(SOFTMAX, "=1>", f"={axis}>"), opset)
    result = for_the_cpu(model)
    assert "Softmax" not in op_types(result)
    x = random_feeds(model, N=2, M=70)["x"]
    extremes = x * 1e4
    extremes[0, 3], extremes[1, 5, 0] = -np.inf, np.nan
    assert_equivalent(
        model, result, {"x": x}, {"x": extremes}, {"x": x[:0]}, {"x": x[..., :0]}, tolerance=1e-6
    )


@pytest.mark.parametrize(
    ("old", "new"), [("=1>", "=3>"), ("=1>", "=2>"), ("<axis=1>", ""), ("16", "80"), ("M", "9")]
)
def test_other_softmaxes_stay(old, new):
    assert_left_alone(parse(changed(SOFTMAX, old, new)), "cpu")


def test_softmax_before_opset_13_spans_all_later_axes():
    assert_left_alone(parse(SOFTMAX, opset=12), "cpu")

"""Quantized models become ONNX's own quantizers, whose results survive ONNX Runtime's fusions."""

import numpy as np
import onnx_ir as ir
import pytest

from ortops import ops
from ortops.exporters.paddle import export
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.translations.levels import from_levels, to_levels
from ortops.exporters.paddle.translations.linear import matmul
from ortops.reference import evaluator
from support.paddle_models import op_types, session
from support.paddle_releases import extract

RANDOM = np.random.default_rng(0)
X, BIAS = (RANDOM.standard_normal(shape, np.float32) for shape in ((64, 64), 64))
MATRIX, KERNEL = (RANDOM.uniform(-1, 1, shape).astype(np.float32) for shape in ((64, 64), (8, 64, 3, 3)))


def rounded(g, x, scale, axis=-1, qmax=127, round_type=0):
    x, scale = g.tensor(x, np.float32), g.tensor(scale, np.float32)
    return from_levels(g, to_levels(g, x, scale, axis, qmax, round_type), scale, axis, qmax)


def model_of(function, x):
    g = Graph((2, 6))
    return ir.to_proto(g.model({"y": function(g, g.input("x", np.float32, x.shape))}))


def test_the_models_of_paddles_quantizers_need_no_library(tmp_path):
    """test_releases.py compares their results."""
    models = [export(case) for case in sorted(extract("2.6", tmp_path).glob("quantized_*"))]
    assert len(models) == 6
    for model in models:
        assert op_types(model, ops.DOMAIN) == []
        makers = {node.output[0]: node.op_type for node in model.graph.node}
        layers = [node for node in model.graph.node if node.op_type in ("Conv", "MatMul")]
        assert [makers[name] for node in layers for name in node.input] == ["DequantizeLinear"] * 6


@pytest.mark.parametrize("qmax", [127, 7])
@pytest.mark.parametrize("round_type", [0, 1])
def test_every_half_and_both_limits(round_type, qmax):
    x = np.arange(-300, 300, dtype=np.float32) / 2
    model = model_of(lambda g, x: rounded(g, x, [qmax], qmax=qmax, round_type=round_type), x)
    assert op_types(model)[-3:-1] == ["QuantizeLinear", "DequantizeLinear"]
    expected = np.clip(
        np.trunc(x + np.sign(x) / 2) if round_type else np.rint(x), round_type - qmax - 1, qmax
    )
    np.testing.assert_allclose(session(model).run(None, {"x": x})[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda g, x: rounded(g, x, [3], qmax=1023),
        lambda g, x: rounded(g, x, g.op("ReduceMax", x)),
        lambda g, x: rounded(g, x, [0]),
    ],
    ids=["11 bits", "a scale from the data", "a scale of 0"],
)
def test_what_onnx_cannot_say_stays_in_floats(function):
    assert op_types(model_of(function, X), ops.DOMAIN) == ["AbsMaxQuantize", "AbsMaxDequantize"]


def convolution(g, x):
    """Its levels are large, so that sums of signed products would overflow 16 bits."""
    image = rounded(g, g.reshape(g.op("Abs", x), [1, 64, 8, 8]), [1])
    return rounded(g, g.op("Conv", image, rounded(g, KERNEL, np.ones(8), 0)), [40])


@pytest.mark.parametrize(
    "function",
    [
        lambda g, x: rounded(g, rounded(g, x, [4]), [2.3]),
        lambda g, x: matmul(g, x, rounded(g, MATRIX, np.ones(64), 1)),
        lambda g, x: matmul(g, rounded(g, x, [1]), rounded(g, MATRIX, np.ones(64), 1)),
        lambda g, x: rounded(g, matmul(g, rounded(g, x, [4]), rounded(g, MATRIX / 1e9, [1e-9])) + BIAS, [3]),
        lambda g, x: rounded(g, g.op("Softmax", rounded(g, x, [4])), [0.3]),
        convolution,
    ],
    ids=["two quantizers", "only weights", "both operands", "tiny weights", "softmax", "convolution"],
)
def test_fusions_change_nothing(function):
    model = model_of(function, X)
    expected = evaluator(model).run(None, {"x": X})[0]
    np.testing.assert_allclose(session(model).run(None, {"x": X})[0], expected, atol=2e-5)

"""The convolutions at sizes that reach every algorithm, and what they promise beyond equal results."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import ortops
from ortops import ops
from support.calls import Backend, assert_same, call
from support.strategies import all_calls, generators, normal
from support.strategies.convolution import ACTIVATIONS, filters, large_convolution

pytestmark = pytest.mark.cpu_only

FUSED = [name for name, operator in ops.OPERATORS.items() if operator.prepares]

# Input channels, output channels, side, kernel, stride and groups.
LAYERS = {
    "F(2), few tiles": (130, 70, 10, 3, 1, 1),
    "F(4), few tiles": (512, 48, 16, 3, 1, 1),
    "F(4), many tiles": (40, 16, 32, 3, 1, 1),
    "F(6), few tiles": (512, 48, 30, 3, 1, 1),
    "F(6), many tiles": (130, 24, 54, 3, 1, 1),
    "stride 2, small tiles": (96, 96, 18, 3, 2, 1),
    "stride 2, few tiles": (200, 80, 40, 3, 2, 1),
    "stride 2, many tiles": (48, 64, 90, 3, 2, 1),
    "pointwise": (2048, 150, 11, 1, 1, 1),
    "first layer": (3, 24, 61, 7, 2, 1),
    "grouped": (64, 64, 17, 3, 1, 16),
    "depthwise": (44, 44, 21, 5, 1, 44),
}


def layer(name, rng):
    channels, outputs, side, kernel, stride, group = LAYERS[name]
    w, x = filters(rng, outputs, channels // group, kernel, kernel), normal(rng, 1, side, side, channels)
    return call("NhwcConv2d", w=w, x=[x], strides=[stride] * 2, pads=[kernel // 2] * 4, group=group)


def with_constants(example, *names):
    """The model with these inputs as initializers, and the feeds that remain."""
    model, feeds = example.model(), example.feeds
    for value in [value for value in model.graph.input if value.name in names]:
        model.graph.input.remove(value)
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
    return model, feeds


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("pixels", [False, True], ids=["centred", "pixels"])
def test_error_against_float64(backend, name, pixels):
    rng = np.random.default_rng(0)
    example = layer(name, rng)
    if pixels:
        example = example.but(x=[rng.integers(0, 256, example.inputs["x"][0].shape).astype(np.float32)])
    [got], [exact] = backend.run(example), example.reference()
    assert np.linalg.norm(got - exact) < 5e-6 * np.linalg.norm(exact)
    assert backend.run(example, threads=3)[0].tobytes() == got.tobytes()


@settings(max_examples=settings().max_examples // 2)
@given(rng=generators)
def test_large_random_calls(backend, rng):
    backend.check(large_convolution(rng), rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_a_value_that_is_not_finite_reaches_its_outputs_and_stays_near(backend, name):
    example = layer(name, np.random.default_rng(1))
    [x], stride = example.inputs["x"], example.attributes["strides"][0]
    x[0, 2, 2, 1], x[0, -1, -2, -1] = np.nan, np.inf
    [got], [exact] = backend.run(example), example.reference()
    assert not np.isfinite(got[~np.isfinite(exact)]).any()
    far = slice(2 // stride + 7, (x.shape[1] - 1) // stride - 6)
    assert np.isfinite(got[:, far]).all()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_over_the_whole_range(backend, activation):
    magnitudes = np.concatenate([np.linspace(0, 12, 999), np.geomspace(1e-30, 1e37, 200)])
    x = np.concatenate([magnitudes, -magnitudes, [np.nan, np.inf]]).astype(np.float32)[:, None]
    example = call("FusedLinear", w=np.ones((1, 1), "f"), x=x, activation=activation, alpha=0.25, beta=0.5)
    backend.check(example, rtol=1e-6, atol=5e-7)


@pytest.mark.parametrize("op", FUSED)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_constant_weights_give_the_same_bits(backend, op, data):
    example = data.draw(all_calls()[op])
    model, feeds = with_constants(example, "w", *data.draw(st.sets(st.sampled_from(["w_scale", "bias"]))))
    assert_same(backend.session(model).run(None, feeds), backend.run(example))


def test_an_initializer_that_is_also_an_input_can_be_overridden(backend):
    rng = np.random.default_rng(2)
    example = call("FusedLinear", w=normal(rng, 5, 3), x=normal(rng, 2, 5))
    model = example.model()
    model.graph.initializer.append(numpy_helper.from_array(np.zeros((5, 3), "f"), "w"))
    assert_same(backend.session(model).run(None, example.feeds), backend.run(example))


def test_nodes_that_share_weights_keep_their_own_scale_and_order(backend):
    rng = np.random.default_rng(3)
    plain = call("FusedLinear", w=normal(rng, 20, 20), w_scale=normal(rng, 20), x=normal(rng, 2, 20))
    model, feeds = with_constants(plain, "w", "w_scale")
    for y, w_scale, transposed in [("unscaled", None, False), ("again", None, False), ("turned", None, True)]:
        model.graph.node.extend(
            ops.FusedLinear(w="w", w_scale=w_scale, x="x", y=y, transposed=transposed).nodes()
        )
        model.graph.output.append(helper.make_empty_tensor_value_info(y))
    expected = ortops.reference.evaluator(model).run(None, feeds)
    assert_same(backend.session(model).run(None, feeds), expected, 1e-5, 1e-5)


def test_runs_of_different_sizes_may_overlap():
    rng = np.random.default_rng(4)
    model, _ = with_constants(layer("F(4), many tiles", rng), "w")
    session = Backend().session(model, threads=2)
    feeds = [{"x0": normal(rng, 1, side, side + 3, 40)} for side in (3, 9, 20, 33, 50)] * 8
    expected = [session.run(None, each)[0] for each in feeds]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda each: session.run(None, each)[0], feeds)), expected)


def test_no_input_channels_leave_the_bias(backend):
    bias = np.arange(5, dtype="f")
    empty = call("NhwcConv2d", w=np.zeros((5, 0, 3, 3), "f"), bias=bias, x=[np.zeros((1, 9, 9, 0), "f")])
    assert_same(backend.run(empty), [np.broadcast_to(bias, (1, 7, 7, 5))])


def test_a_model_imports_the_lowest_version_that_it_needs():
    assert ops.version_for(["RoiPool", "Relu"]) == 1
    assert ops.version_for(["RoiPool", "FusedLinear"]) == 2

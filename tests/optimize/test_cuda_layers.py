"""The `cuda` target's convolutions and products, held on the CPU to their originals."""

import copy
import os

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import ortops
from ortops.runtime import layout
from support.calls import Backend
from support.networks import Network
from support.rewriting import assert_equivalent, changed, op_types, optimized, parse, random_feeds

NETWORKS = int(os.environ.get("ORTOPS_NETWORKS", "12"))


def assert_close_to_the_original(network, outputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    original = onnxruntime.InferenceSession(
        network.model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    for actual, wanted in zip(outputs, original.run(None, network.feeds), strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-4 * max(np.abs(wanted).max(), 1))


@pytest.mark.parametrize("seed", range(2000, 2000 + NETWORKS))
def test_random_networks(seed):
    network = Network(seed)
    result = optimized(network.model, "cuda")
    assert_close_to_the_original(network, Backend().session(result).run(None, network.feeds))


@pytest.mark.parametrize("target", ["cpu", "standard"])
@pytest.mark.parametrize("seed", range(3000, 3000 + NETWORKS // 4))
def test_a_file_for_cuda_converts_to_another_target(seed, target):
    network = Network(seed)
    result = ortops.optimize(ortops.optimize(network.model, "cuda"), target)
    assert not op_types(result)["BiasActivation"]
    assert_close_to_the_original(network, Backend().session(result).run(None, network.feeds))


def halved(model, **settings):
    """The model as ONNX Runtime's own converter makes it float16."""
    converted = convert_float_to_float16(copy.deepcopy(model), keep_io_types=True, **settings)
    graph = ir.from_proto(converted)
    graph.graph.sort()
    return ir.to_proto(graph)


def assert_close_in_float16(model, result, feeds):
    """Each of a few dozen steps rounds by up to 1 part in 2,048."""
    pairs = zip(*(Backend().session(each).run(None, feeds) for each in (result, model)), strict=True)
    for actual, wanted in pairs:
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=5e-3 * max(np.abs(wanted).max(), 1))


@pytest.mark.parametrize("seed", range(2000, 2000 + NETWORKS // 3))
def test_random_networks_in_float16(seed):
    network = Network(seed)
    model = halved(network.model)
    result = optimized(model, "cuda")
    assert op_types(result)["BiasActivation"]
    assert_close_in_float16(model, result, network.feeds)
    assert not any(kind.startswith("Nhwc") for kind in op_types(ortops.optimize(model, "cpu")))


def with_weights(text, **shapes):
    model, random = parse(text), np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = random.standard_normal(shape).astype(np.float32) / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def residual_block():
    text = """(float[1,8,6,6] x) => (float[1,8,6,6] y) {
        a = Conv<pads=[1,1,1,1]>(x, w, b)  r = Relu(a)
        c = Conv<pads=[1,1,1,1]>(r, w, b)  sum = Add(c, r)  y = Relu(sum)
    }"""
    return with_weights(text, w=(8, 8, 3, 3), b=(8,))


def test_one_node_follows_each_convolution():
    result = optimized(residual_block(), "cuda")
    assert op_types(result) == {"Conv": 2, "BiasActivation": 2, "Transpose": 4}
    assert all(len(node.input) == 2 for node in result.graph.node if node.op_type == "Conv")


@pytest.mark.parametrize(("in_float32", "casts"), [([], 2), (["Add"], 5)])
def test_a_float16_file_gets_the_same_layout(in_float32, casts):
    model = halved(residual_block(), op_block_list=in_float32)
    result = optimized(model, "cuda")
    assert (op_types(result)["Transpose"], op_types(result)["Cast"]) == (4, casts)
    assert_close_in_float16(model, result, random_feeds(model))


def test_weights_that_would_overflow_float16_are_not_scaled():
    text = """(float[1,8,6,6] x) => (float[1,8,6,6] y) <float large = {10000}> {
        a = Conv<pads=[1,1,1,1]>(x, w)  b = Mul(a, large)  y = Mul(b, large)
    }"""
    model = halved(with_weights(text, w=(8, 8, 3, 3)))
    result = ortops.optimize(model, "cuda")
    assert op_types(result)["Mul"] == 2
    assert all(np.isfinite(onnx.numpy_helper.to_array(each)).all() for each in result.graph.initializer)


def test_on_the_cpu_its_steps_are_fused_as_those_of_the_original():
    direct, by_cuda = (
        op_types(ortops.optimize(model, "cpu"))
        for model in (residual_block(), ortops.optimize(residual_block(), "cuda"))
    )
    assert by_cuda == direct == {"NhwcConv2d": 2}


LINEAR = """(float[2,N,8] x, float[2,N,8] other) => (float[2,N,8] y) {
    product = MatMul(x, w)  biased = Add(b, product)  sum = Add(other, biased)
    gate = Sigmoid(sum)  y = Mul(sum, gate)
}"""
GEMM = "(float[N,8] x) => (float[N,8] y) { a = Gemm<transB=1, alpha=2.0>(x, w, b)  y = Relu(a) }"


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (LINEAR, {"MatMul": 1, "BiasActivation": 1}),
        (GEMM, {"Gemm": 1, "BiasActivation": 1}),
        (changed(GEMM, "alpha", "beta"), {"Gemm": 1, "Relu": 1}),
        (
            changed(GEMM, "y = Relu(a)", "r = Relu(a) y = Sub(r, a)"),
            dict.fromkeys(["Gemm", "BiasActivation", "Relu", "Sub"], 1),
        ),
        (
            changed(LINEAR, "[2,N,8] other", "[2,1,8] other"),
            dict.fromkeys(["MatMul", "BiasActivation", "Add", "Sigmoid", "Mul"], 1),
        ),
        (
            changed(
                LINEAR, "sum = Add(other, biased)", "p = MatMul(other, w) q = Add(p, b) sum = Add(q, biased)"
            ),
            {"MatMul": 2, "BiasActivation": 2},
        ),
    ],
)
def test_the_steps_after_a_product(text, left):
    model = with_weights(text, w=(8, 8), b=(8,))
    result = optimized(model, "cuda")
    assert op_types(result) == left
    assert_equivalent(model, result, random_feeds(model, N=5), random_feeds(model, N=0))


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_gather_nd_becomes_gather(depth):
    model = parse(f"(float[N,4,3] x, int64[2,5,{depth}] places) => (float[] y) {{ y = GatherND(x, places) }}")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    result = optimized(model, "cuda")
    assert not op_types(result)["GatherND"]
    places = np.random.default_rng(0).integers(-3, 3, (2, 5, depth))
    assert_equivalent(model, result, random_feeds(model, N=6) | {"places": places})


def test_the_providers_channels_last_nodes_take_the_place_of_transposes():
    model = ortops.optimize(residual_block(), "cuda")
    assert layout.use_channels_last_kernels(model) == 2
    assert op_types(model) == {"Conv": 2, "BiasActivation": 2, "Transpose": 2, "Identity": 2}


@pytest.mark.parametrize("seed", range(4000, 4000 + NETWORKS // 2))
def test_the_providers_channels_last_nodes_are_wired_rightly(seed):
    """The CPU has no such kernels, so each node goes back between two transposes of its own."""
    network = Network(seed)
    model = ortops.optimize(network.model, "cuda")
    layout.use_channels_last_kernels(model)
    nodes = []
    for node in model.graph.node:
        if node.domain != layout.DOMAIN:
            nodes.append(node)
            continue
        x, y = node.input[0], node.output[0]
        node.domain, node.input[0], node.output[0] = "", f"{y}.x", f"{y}.y"
        nodes.append(onnx.helper.make_node("Transpose", [x], node.input[:1], perm=[0, 3, 1, 2]))
        nodes += [node, onnx.helper.make_node("Transpose", node.output, [y], perm=[0, 2, 3, 1])]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    assert_close_to_the_original(network, Backend().session(model).run(None, network.feeds))

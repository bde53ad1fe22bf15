"""What float16 converts and what it keeps, and other people's converters."""

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, numpy_helper

import ortops
from ortops.errors import OrtopsError
from ortops.graph.protos import all_graphs, all_nodes
from support.calls import Backend, assert_same
from support.command import run_command
from support.graphs import parse
from support.rewriting import op_types, random_feeds

WEIGHTS = {"w": (8, 8, 1, 1), "m": (8, 8), "corners": (4, 4), "c": (8,)}


def network(nodes, opset=18, inputs="", **constants):
    """From `x`, whose convolution is `a`, to `y`."""
    model = parse(f"(float[1, 8, 8, 8] x {inputs}) => (float[] y) {{ a = Conv(x, w) {nodes} }}", opset)
    random = np.random.default_rng(0)
    arrays = {name: random.uniform(0.1, 0.3, shape).astype(np.float32) for name, shape in WEIGHTS.items()}
    read = {name for node in all_nodes(model) for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name)
        for name, array in (arrays | constants).items()
        if name in read
    )
    return ortops.infer_shapes(model)


def halves(model):
    """The kinds of nodes whose results are float16."""
    values = (each for graph in all_graphs(model) for each in (*graph.value_info, *graph.output))
    names = {value.name for value in values if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    return sorted(
        node.op_type for node in all_nodes(model) if node.output[0] in names and node.op_type != "Cast"
    )


def session(model, **keywords):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return ortops.InferenceSession(model, options, ["CPUExecutionProvider"], **keywords)


def converted(model, target="any", feeds=None):
    result = ortops.optimize(model, target, "float16")
    onnx.checker.check_model(result)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert ortops.optimize(result, target, "float16") == result
    feeds = feeds or random_feeds(model)
    [expected] = session(model, optimize=False).run(None, feeds)
    for keywords in ({}, {"precision": "float16"}):
        [got] = session(result, **keywords).run(None, feeds)
        assert_same([got], [expected], 0.01, 0.01 * np.abs(expected).max())
    return result


CASES = {
    "between layers": (
        "s = Sigmoid(a) b = Mul(a, s) r = Add(b, a) y = Conv(r, w)",
        "Add Conv Conv Mul Sigmoid",
    ),
    "scores": ("y = Sigmoid(a)", "Conv"),
    "boxes that a layer reads too": ("b = Add(a, c) e = Conv(b, w) y = Mul(b, e)", "Conv Conv"),
    "a threshold": ("b = Relu(a) k = Greater(b, c) e = Where(k, b, a) y = Conv(e, w)", "Conv Conv Where"),
    "normalisation": ("b = Add(a, a) n = LayerNormalization(b, c) y = MatMul(n, m)", "Conv MatMul"),
    "spelled normalisation": (
        "q = Mul(a, a) v = ReduceMean(q) d = Sqrt(v) n = Div(a, d) y = Conv(n, w)",
        "Conv Conv",
    ),
    "attention": (
        "q = MatMul(a, a) p = Softmax(q) o = MatMul(p, a) y = Conv(o, w)",
        "Conv Conv MatMul MatMul",
    ),
    "the mean of a distribution": ("p = Softmax<axis=1>(a) y = Conv(p, w)", "Conv"),
    "a change of coordinates": ("b = Reshape(a, rows) y = MatMul(b, corners)", "Conv"),
    "a product of boxes": ("b = Exp(a) y = MatMul(b, b)", "Conv"),
    "a constant that overflows": ("b = Mul(a, huge) e = Div(b, huge) y = Conv(e, w)", "Conv Conv"),
    "weights that underflow": ("b = Conv(a, tiny) y = Mul(b, huge)", "Conv"),
    "scales": ("b = Resize(a, , scales) y = Conv(b, w)", "Conv Conv Resize"),
    "computed weights": ("t = Transpose(m) y = MatMul(a, t)", "Conv MatMul"),
    "batch normalisation": (
        "b = BatchNormalization(a, c, c, c, c) r = Relu(b) y = Conv(r, w)",
        "Conv Conv Relu",
    ),
    "branches": (
        """k = Constant<value = bool {1}>() y = If(k) <then_branch = t () => (float[] p) {p = Conv(a, w)},
                else_branch = e () => (float[] q) {q = Neg(a)}>""",
        "Conv Conv",
    ),
    "regions": (
        "p = ai.ortops.RoiPool<pooled_height=2, pooled_width=2>(a, rois) y = Conv(p, w)",
        "Conv Conv RoiPool",
    ),
}
CONSTANTS = {
    "rows": np.int64([-1, 4]),
    "huge": np.float32(1e7),
    "tiny": np.full(WEIGHTS["w"], 1e-7, np.float32),
    "scales": np.float32([1, 1, 2, 2]),
    "rois": np.float32([[0, 0, 5.499, 6]]),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_converted(name):
    nodes, expected = CASES[name]
    assert halves(converted(network(nodes, **CONSTANTS))) == expected.split()


@pytest.mark.parametrize("target", ["any", "cpu", "cuda", "standard"])
@pytest.mark.parametrize("source", ["any", "cpu"])
def test_every_target(source, target):
    result = converted(ortops.optimize(network(CASES["regions"][0], **CONSTANTS), source), target)
    assert halves(result).count("Conv") == 2
    assert target != "standard" or not any(node.domain for node in all_nodes(result))
    assert not [each for each in result.graph.initializer if each.name == "w"]


STEPS = ["Relu({0})", "Sigmoid({0})", "Add({0}, {1})", "Mul({0}, c)", "Conv({0}, w)", "Softmax({0})"]
STEPS += ["Transpose<perm=[0, 2, 3, 1]>({0})", "MatMul({0}, m)", "Max({0}, {1})", "Cast<to=1>({0})"]


@settings(max_examples=25)
@given(st.data())
def test_random_networks_keep_their_results(data):
    names, nodes = ["x", "a"], []
    for name in [*(f"v{index}" for index in range(data.draw(st.integers(1, 7)))), "y"]:
        operands = names[-1], data.draw(st.sampled_from(names))
        nodes.append(f"{name} = {data.draw(st.sampled_from(STEPS)).format(*operands)}")
        names.append(name)
    converted(network(" ".join(nodes)))


def test_the_cpu_rounds_each_result_as_a_gpu_does():
    model = network("b = Add(a, big) e = Sub(b, big) r = Relu(e) y = Conv(r, w)", big=np.float32(512))
    feeds = random_feeds(model)
    w = numpy_helper.to_array(model.graph.initializer[0])[..., 0, 0].astype(np.float16).astype(np.float32)

    def convolved(x):
        return np.einsum("mc,nchw->nmhw", w, x.astype(np.float16).astype(np.float32)).astype(np.float16)

    expected = convolved(np.maximum(convolved(feeds["x"]) + np.float16(512) - np.float16(512), 0))
    for each in (model, ortops.optimize(model, precision="float16")):
        assert_same(session(each, precision="float16").run(None, feeds), [np.float32(expected)], 1e-3, 0)


def test_validate_sees_an_overflow_on_the_cpu():
    model = network("b = Mul(a, big) e = Mul(b, b) s = Div(e, big) y = Conv(s, w)", big=np.float32(300))
    inputs = [random_feeds(model)]
    assert ortops.validate(model, model, inputs, provider="cpu").verdict == "pass"
    assert ortops.validate(model, model, inputs, provider="cpu", precision="float16").verdict == "fail"


def test_weights_that_are_inputs_too_can_still_be_set():
    model = network("y = Conv(a, w)", inputs=", float[8, 8, 1, 1] w")
    result = ortops.optimize(model, precision="float16")
    assert halves(result) == ["Conv", "Conv"]
    assert not session(result).run(None, random_feeds(model) | {"w": np.zeros(WEIGHTS["w"], "f")})[0].any()


def test_one_option_converts_and_picks_the_tolerances(tmp_path):
    model, source, output = network(CASES["between layers"][0]), tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(model, source, save_as_external_data=True, size_threshold=0)
    np.savez(tmp_path / "x.npz", **random_feeds(model))
    for inputs in ([], ["--inputs", tmp_path / "x.npz"]):
        result = run_command("optimize", source, "-o", output, "--precision", "FLOAT16", *inputs)
        assert result.status == 0, result
        assert halves(onnx.load(output)).count("Conv") == 2
    assert "(float16)" in result.out
    assert "Cast" in run_command("bench", source, "--precision", "float16", "--threads", 1).out
    assert run_command("optimize", source, "-o", output, "--precision", "int8").status == 2


@pytest.mark.parametrize("function", [ortops.optimize, ortops.InferenceSession])
def test_other_precisions_are_refused(function):
    with pytest.raises(OrtopsError, match="precision: expected one of float32, tf32, float16, got 'half'"):
        function(network("y = Relu(a)"), precision="half")


def halved_by_onnx_runtime(model):
    """It leaves the nodes out of order."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(model, keep_io_types=True)


def test_attention_is_fused_after_another_converter():
    model = parse(
        """(float[2, 4, 5, 6] map, float[2, 3, 7, 2] grid, float[2, 1, 3, 7] weights) => (float[2, 4, 3] y)
        <int64[1] last = {-1}> {
        samples = GridSample(map, grid)
        weighted = Mul(samples, weights)
        y = ReduceSum<keepdims=0>(weighted, last)
    }"""
    )
    feeds = random_feeds(model)
    expected = session(model, optimize=False).run(None, feeds)
    result = ortops.optimize(halved_by_onnx_runtime(model))
    assert op_types(result)["DeformableAttention"] == 1
    assert_same(session(result).run(None, feeds), expected, 0.02, 0.02)


def test_another_converter_takes_our_suppression():
    model = parse(
        """(float[1, M, 4] boxes, float[1, 1, M] logits) => (int64[K, 3] kept)
        <int64[1] most = {10}, float[1] overlap = {0.5}, float[1] least = {0.1}> {
        scores = Sigmoid(logits)
        kept = NonMaxSuppression(boxes, scores, most, overlap, least)
    }"""
    )
    boxes = np.float32([[[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30], [40, 40, 50, 50]]])
    feeds = {"boxes": boxes, "logits": np.float32([[[3, 2, 1, -3]]])}
    for result in (
        halved_by_onnx_runtime(ortops.optimize(model)),
        ortops.optimize(halved_by_onnx_runtime(model)),
    ):
        assert op_types(result)["GreedyNms"] == 1
        for each in (result, ortops.optimize(result, "standard")):
            assert Backend().session(each).run(None, feeds)[0].tolist() == [[0, 0, 0], [0, 0, 2]]

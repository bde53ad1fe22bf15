"""The `cpu` target's layout: the same results on random networks, and the nodes that it must save."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest

import ortops
from support.networks import Network
from support.rewriting import (
    assert_equivalent,
    assert_left_alone,
    changed,
    op_types,
    optimized,
    parse,
    random_feeds,
)

NETWORKS = int(os.environ.get("ORTOPS_NETWORKS", "30"))
CONV = "Conv<pads=[1, 1, 1, 1]>"


def run(kind, model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = kind(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session, session.run(None, feeds)


def assert_close(got, expected):
    """Rounding errors are relative to the size of a sum's terms, not to each result."""
    for actual, wanted in zip(got, expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-4 * max(np.abs(wanted).max(), 1))


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_a_session_gives_what_plain_onnxruntime_gives(seed):
    network = Network(seed)
    session, outputs = run(ortops.InferenceSession, network.model, network.feeds)
    assert_close(outputs, run(onnxruntime.InferenceSession, network.model, network.feeds)[1])
    # A session would hide a failure of the optimizer by running the original.
    assert session.rewrites or not op_types(ortops.optimize(network.model, "cpu"))["NhwcConv2d"]


@pytest.mark.parametrize("seed", range(1000, 1000 + NETWORKS // 5))
def test_a_file_for_the_cpu_converts_to_standard_nodes(seed):
    network = Network(seed)
    standard = ortops.optimize(optimized(network.model, "cpu"), "standard")
    assert_close(
        *(run(onnxruntime.InferenceSession, each, network.feeds)[1] for each in (standard, network.model))
    )


def network(body, x="float[1, 8, 12, 16]", opset=18):
    """`a` is a convolution of x, and `y` one of `z`, which `body` makes."""
    text = f"({x} x) => (float[] y) {{ a = {CONV}(x, w8) {body} y = {CONV}(z, w) }}"
    model, random = parse(text, opset), np.random.default_rng(0)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    shapes = {
        "w8": (8, 8, 3, 3),
        "row": (8,),
        "column": (8, 1, 1),
        "w": (8, 16 if "Concat" in body else 8, 3, 3),
    }
    read = {name for node in model.graph.node for name in node.input}
    for name in sorted(read & shapes.keys()):
        numbers = (
            random.uniform(0.5, 1, shapes[name]) if name[0] != "w" else random.normal(0, 0.1, shapes[name])
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(numbers.astype(np.float32), name))
    return model


def number(name, value):
    return f"{name} = Constant<value=float {{{value}}}>() "


SECOND = f"b = {CONV}(a, w8) "
HALVED = "b = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(a, w8) "
NEAREST = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
GELU = (
    number("r", 1.4142135)
    + number("one", 1)
    + number("half", 0.5)
    + "d = Div(a, r) e = Erf(d) s = Add(e, one) "
)
FUSED = {
    "batch normalization": "n = BatchNormalization(a, row, row, row, row) z = Relu(n)",
    "frozen batch normalization": "p = Mul(a, column) s = Add(p, column) z = Relu(s)",
    "scale and shift after the activation": number("k", 0.7) + "r = HardSwish(a) p = Mul(k, r) z = Add(p, k)",
    "SiLU": "s = Sigmoid(a) z = Mul(s, a)",
    "GELU": GELU + "p = Mul(a, s) z = Mul(p, half)",
    "GELU with the half first": GELU + "p = Mul(half, a) z = Mul(s, p)",
    "Mish": "s = Softplus(a) t = Tanh(s) z = Mul(a, t)",
    "residual before the activation": SECOND + "s = Add(b, a) z = Relu(s)",
    "residual after the activation": SECOND + "r = Relu(b) z = Add(a, r)",
    "split and concatenation": "p, q = Split<axis=1, num_outputs=2>(a) z = Concat<axis=1>(q, a, p)",
    "upsampling": f"{HALVED} f = Constant<value_floats=[1., 1., 2., 2.]>() "
    f"u = {NEAREST}(b, , f) z = Concat<axis=1>(u, a)",
    "padding": "p = Constant<value_ints=[0, 0, 0, 1, 0, 0, 2, 1]>() z = Pad(a, p)",
}


@pytest.mark.parametrize("body", FUSED.values(), ids=FUSED)
def test_these_steps_cost_no_node(body):
    model = network(body)
    result = optimized(model, "cpu")
    assert set(op_types(result)) == {"NhwcConv2d"}
    assert_equivalent(model, result, tolerance=1e-4)


@pytest.mark.parametrize("body", FUSED.values(), ids=FUSED)
def test_a_file_for_the_cpu_suits_cuda_as_well_as_the_original(body):
    model = network(body)
    result = ortops.optimize(ortops.optimize(model, "cpu"), "cuda")
    kinds, direct = op_types(result), op_types(ortops.optimize(model, "cuda"))
    assert not any(kind.startswith("Nhwc") for kind in kinds)
    assert kinds["Transpose"] <= direct["Transpose"]
    assert_equivalent(model, result, tolerance=1e-4)


@pytest.mark.parametrize(("window", "count"), [("pads=[0, 0, 0, 0]", 3), ("pads=[0, 0, 0, 0], group=8", 4)])
def test_parallel_convolutions_become_one(window, count):
    body = (
        f"{SECOND} c = Conv<{window}>(a, point) n = BatchNormalization(c, row, row, row, row) z = Add(n, b)"
    )
    model = network(body)
    point = np.random.default_rng(1).normal(0, 0.3, (8, 1 if "group" in window else 8, 1, 1))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(point), "point"))
    result = optimized(model, "cpu")
    assert op_types(result)["NhwcConv2d"] == count
    assert_equivalent(model, result, tolerance=1e-4)


def test_an_inner_value_that_is_also_an_output_keeps_its_layout():
    model = network(FUSED["SiLU"])
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in "as")
    assert_equivalent(model, optimized(model, "cpu"), tolerance=1e-4)


def test_a_sum_that_may_broadcast_is_no_residual():
    model = network("z = Add(a, other)", "float[1, 8, h, w] other, float[1, 8, H, W]")
    feeds = [random_feeds(model, H=6, W=5, h=height, w=5) for height in (6, 1)]
    assert_equivalent(model, optimized(model, "cpu"), *feeds, tolerance=1e-4)


def test_one_session_takes_every_size():
    body = f"{HALVED} s = Shape(a) u = {NEAREST}(b, , , s) t = Add(u, a) "
    body += "z = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(t)"
    model = network(body, "float[N, 8, H, W]")
    result = optimized(model, "cpu")
    assert not op_types(result).keys() & {"Conv", "Resize", "MaxPool", "Transpose"}
    sizes = [(1, 1, 1), (2, 7, 10), (3, 32, 5), (1, 41, 47)]
    assert_equivalent(
        model, result, *(random_feeds(model, N=n, H=h, W=w) for n, h, w in sizes), tolerance=1e-4
    )


def test_weights_that_the_caller_may_replace_stay_inputs():
    model = network("z = Mul(a, column)")
    model.graph.input.append(onnx.helper.make_tensor_value_info("column", onnx.TensorProto.FLOAT, [8, 1, 1]))
    assert_equivalent(model, optimized(model, "cpu"), tolerance=1e-4)


def test_a_session_folds_constants_that_are_too_large_for_it_to_read():
    random, width = np.random.default_rng(0), 1100
    model = parse(
        "(float[1, 2, 3, 3] x) => (float[1, 1100, 1, 1] y) "
        "{ a = Conv(x, w, b) y = BatchNormalization(a, s, b, b, s) }"
    )
    arrays = {
        "w": random.normal(size=(width, 2, 3, 3)),
        "b": random.normal(size=width),
        "s": random.uniform(1, 2, width),
    }
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(array), name) for name, array in arrays.items()
    )
    session, outputs = run(ortops.InferenceSession, model, random_feeds(model))
    assert session.rewrites["node fused into a convolution, or kept in its layout"] == 1
    assert_close(outputs, run(onnxruntime.InferenceSession, model, random_feeds(model))[1])


def test_quantized_and_float16_networks_are_left_to_onnxruntime():
    assert_left_alone(
        network(number("s", 0.1) + "q = QuantizeLinear(a, s) z = DequantizeLinear(q, s)"), "cpu"
    )
    text = "(float[1, 1, 4, 4] x) => (float[1, 1, 3, 4] y) <float[1, 1, 2, 1] w = {1, 2}> { y = Conv(x, w) }"
    assert op_types(optimized(parse(text), "cpu"))["NhwcConv2d"]
    assert_left_alone(parse(changed(text, "float", "float16")), "cpu")


@pytest.mark.parametrize(("side", "kind"), [(24, "Conv"), (200, "NhwcConv2d")])
def test_a_layer_that_reads_much_padding_is_left_to_onnxruntime(side, kind):
    maps = f"float[1, 32, {side}, {side}]"
    model = parse(f"({maps} x) => ({maps} y) {{ y = Conv<dilations=[12, 12], pads=[12, 12, 12, 12]>(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((32, 32, 3, 3), np.float32), "w"))
    assert op_types(ortops.optimize(model, "cpu")) == {kind: 1}


def test_roi_align_reads_the_convolution_as_it_is():
    model = network("z = Relu(a)")
    pooling = parse(
        """(float[5, 4] boxes) => (float[5, 8, 3, 3] pooled) <int64[5] images = {0, 0, 0, 0, 0}> {
            pooled = RoiAlign<output_height=3, output_width=3, sampling_ratio=2, spatial_scale=4.0>(
                y, boxes, images) }"""
    ).graph
    del model.graph.output[:]
    model.graph.MergeFrom(pooling)
    result = optimized(model, "cpu")
    assert op_types(result)["NhwcRoiAlign"] == 1
    feeds = random_feeds(model)
    feeds["boxes"] = np.sort(np.abs(feeds["boxes"]))
    assert_equivalent(model, result, feeds, tolerance=1e-4)
    assert op_types(ortops.optimize(result, "cuda"))["MultiLevelRoiAlign"] == 1


def test_a_batch_may_be_empty():
    """As that of a mask head is on an image without objects."""
    body = (
        "m = GlobalAveragePool(a) p = Mul(a, m) q = MaxPool<kernel_shape=[2, 2]>(p) z = ConvTranspose(q, w8)"
    )
    model = network(body, "float[N, 8, 6, 6]")
    session, [y] = run(ortops.InferenceSession, model, random_feeds(model, N=0))
    assert session.rewrites and y.shape == (0, 8, 7, 7)


def test_a_concatenation_may_have_more_parts_than_one_node_takes():
    slices = "".join(f"i{i} = Constant<value_ints=[{i}]>() " for i in range(9))
    slices += "".join(f"s{i} = Slice(a, i{i}, i{i + 1}, i1) " for i in range(8))
    parts = ", ".join(f"s{-i % 8}" for i in range(40))
    model = network(
        f"{slices} c = Concat<axis=1>({parts}) n = Constant<value_ints=[19]>() z = Slice(c, i3, n, i1)"
    )
    assert_equivalent(model, optimized(model, "cpu"), tolerance=1e-4)


def test_a_deformable_convolution_takes_its_offsets_from_another():
    body = """sizes = Constant<value_ints=[18, 9, 5]>() o = Concat<axis=1>(a, a, a, a)
        offset, mask, rest = Split<axis=1>(o, sizes)
        d = DeformConv<pads=[1, 1, 1, 1]>(a, w8, offset, row, mask) r = Relu(d) z = Concat<axis=1>(r, a)"""
    model = network(body, opset=19)
    result = optimized(model, "cpu")
    assert op_types(result)["NhwcDeformConv"] == 1 and not op_types(result)["Relu"]
    assert_equivalent(model, result, tolerance=1e-4)

"""Static int8 quantization around our operators."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime import quantization
from PIL import Image

import ortops
from ortops import OrtopsError
from ortops.inputs import read_inputs
from ortops.models import region_classifier
from ortops.validation.geometry import iou
from support.command import run_command
from support.graphs import parse, shapes_of

NETWORK = """(float[1, 3, H, W] image, float[R, 4] rois) => (float[R, 4, 1, 1] y, float[R, 4] boxes) {
    stem = Conv<pads=[1, 1, 1, 1]>(image, w1)
    normal = BatchNormalization(stem, gain, shift, shift, gain)
    active = Relu(normal)
    inner = Conv<pads=[1, 1, 1, 1]>(active, w2, shift)
    features = Add(inner, active)
    last = Conv<pads=[1, 1, 1, 1]>(features, w2)
    pooled = ai.ortops.RoiPool<pooled_height=3, pooled_width=3>(last, rois)
    [head] y = Conv(pooled, w3)
    boxes = Add(rois, rois)
}"""


def network(text=NETWORK, opset=18):
    rng = np.random.default_rng(0)
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (4, 8, 3, 3), "shift": (8,)}
    weights = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()} | {
        "gain": rng.uniform(1, 2, 8)
    }
    model = parse(text, opset)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(a), name) for name, a in weights.items()
    )
    return model


def sample(seed, boxes=6):
    rng = np.random.default_rng(seed)
    corners = np.sort(rng.uniform(0, 15, (boxes, 2, 2)), axis=1).reshape(boxes, 4)
    return {"image": rng.random((1, 3, 16, 16 + seed), np.float32), "rois": np.float32(corners)}


SAMPLES = [sample(seed) for seed in range(8)]


def run(model, feeds):
    return ortops.InferenceSession(model).run(None, feeds)


def assert_close(quantized, model, feeds=SAMPLES[0]):
    got, expected = run(quantized, feeds), run(model, feeds)
    assert 0 < np.abs(got[0] - expected[0]).max() < 0.04 * np.ptp(expected[0])
    np.testing.assert_array_equal(got[1], expected[1])


def executed(model, tmp_path):
    """How often each operator occurs in what ONNX Runtime runs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(tmp_path / "executed.onnx")
    ortops.InferenceSession(model, options, ["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load(tmp_path / "executed.onnx").graph.node)


@pytest.fixture(scope="module")
def quantized():
    return ortops.quantize(network(), SAMPLES)


def test_convolutions_on_both_sides_run_in_int8_and_ours_in_float(quantized, tmp_path):
    counts = executed(quantized, tmp_path)
    assert (counts["QLinearConv"], counts["QLinearAdd"], counts["RoiPool"]) == (4, 1, 1)
    assert not counts["Conv"] and not counts["BatchNormalization"]
    [pool] = (node for node in quantized.graph.node if node.op_type == "RoiPool")
    assert pool.input[1] == "rois"
    assert_close(quantized, network())
    assert_close(quantized, network(), sample(20, boxes=2))


def test_the_result_is_valid_and_has_its_shapes(quantized):
    ortops.register_schemas()
    onnx.checker.check_model(quantized, full_check=True)
    assert shapes_of(quantized.graph)["pooled"] == ["R", 8, 3, 3]
    assert [opset.domain for opset in quantized.opset_import] == ["", "ai.ortops", "local"]


@pytest.mark.parametrize(("full_range", "largest"), [(False, 64), (True, 127)])
def test_weights_leave_room_for_16_bit_sums_by_default(full_range, largest):
    model = ortops.quantize(network(), SAMPLES[0], full_range=full_range)
    weights = [numpy_helper.to_array(tensor) for tensor in model.graph.initializer if len(tensor.dims) == 4]
    assert {(array.dtype.name, np.abs(array).max()) for array in weights} == {("int8", largest)}


def test_the_given_model_is_untouched():
    model = network()
    ortops.quantize(model, SAMPLES[0])
    assert model == network()


@pytest.mark.parametrize("name", ["head", "y", "stem"])
def test_excluded_nodes_keep_float_weights(name):
    model = ortops.quantize(network(), iter(SAMPLES), exclude=[name])
    kinds = Counter(tensor.data_type for tensor in model.graph.initializer if len(tensor.dims) == 4)
    assert kinds == {onnx.TensorProto.FLOAT: 1, onnx.TensorProto.INT8: 2}


@pytest.mark.parametrize("form", ["constant nodes", "inputs", "opset 11", "opset 9"])
def test_weights_as_exporters_store_them(form, tmp_path):
    model = network(opset=int(form[6:]) if form.startswith("opset") else 18)
    for tensor in model.graph.initializer:
        if form == "constant nodes":
            model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
        elif form == "inputs":
            model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
    if form == "constant nodes":
        del model.graph.initializer[:]
    result = ortops.quantize(model, SAMPLES)
    assert executed(result, tmp_path)["QLinearConv"] == 4 and result.opset_import[0].version >= 13
    assert_close(result, network())


@pytest.mark.parametrize(
    "resize",
    [
        "s = Constant<value_floats=[2.0, 1.0]>()  big = Resize<axes=[3, 2]>(features, , s)",
        "s = Shape<start=2>(image)  t = Add(s, s)  big = Resize<axes=[2, 3]>(features, , , t)",
    ],
)
def test_a_resize_of_some_axes_survives_channels_last(resize):
    model = network(NETWORK.replace("last = ", f"{resize}  last = ").replace("(features, w2)", "(big, w2)"))
    assert_close(ortops.quantize(model, SAMPLES), model)


BRANCHES = (
    "If(c) <then_branch = t () => (float[] p) {p = Neg(a)}, else_branch = e () => (float[] q) {q = Abs(a)}>"
)


@pytest.mark.parametrize(
    "nodes",
    [
        f"a = Conv(x, w)  r = Relu(a)  b = Conv(r, w)  i = {BRANCHES}  y = Add(i, b)",
        f"b = Conv(x, w)  a = Conv(b, w)  y = {BRANCHES}",
        "y = Conv(x, w)  r = Relu(y)  a = Conv(r, w)",
        "a = Conv(x, w)  r = Clip(a, one, two)  y = Conv(r, w)",
        "a = Conv(x, w)  r = Clip(a, , one)  y = Conv(r, w)",
        "a = Conv(x, w)  p = MaxPool<kernel_shape=[1, 1]>(a)  r = Relu(p)  y = Conv(r, w)",
        "a = Conv(x, w)  r = Relu(a)  s = Add(r, r)  t = Add(s, a)  y = Conv(t, w)",
        "a = Conv(x, pruned, bias)  b = Conv(x, faint, bias)  y = Mul(a, b)",
    ],
)
def test_graphs_in_which_a_step_is_easily_lost(nodes):
    constants = """float[2, 2, 1, 1] w = {1, -2, 0.5, 1}, float one = {1}, float two = {2},
        float[2] bias = {0.3, 2}, float[2, 2, 1, 1] pruned = {0, 0, 1, 1},
        float[2, 2, 1, 1] faint = {1, 1, 1e-12, 0}"""
    outputs = "float[1, 2, 4, 4] y, float[1, 2, 4, 4] a" if nodes.startswith("y") else "float[1, 2, 4, 4] y"
    model = parse(f"(float[1, 2, 4, 4] x, bool c) => ({outputs}) <{constants}> {{ {nodes} }}")
    feeds = {"x": np.random.default_rng(0).standard_normal((1, 2, 4, 4), np.float32), "c": np.array(True)}
    result = ortops.quantize(model, feeds)
    onnx.checker.check_model(result)
    for got, expected in zip(run(result, feeds), run(model, feeds), strict=True):
        assert 0 < np.abs(got - expected).max() < 0.02 * np.ptp(expected)


def test_a_file_made_for_the_cpu_is_quantized(tmp_path):
    onnx.save(network(), tmp_path / "float.onnx")
    run_command("optimize", tmp_path / "float.onnx", "--target", "cpu", "-o", path := tmp_path / "cpu.onnx")
    assert any(node.op_type.startswith("Nhwc") for node in onnx.load(path).graph.node)
    result = ortops.quantize(path, SAMPLES)
    assert executed(result, tmp_path)["QLinearConv"] == 4
    assert_close(result, network())


def convolutions(nodes, opset=18, **weights):
    model = parse(f"(float[1, 8, 16, 16] x) => (float[] y) {{ {nodes} }}", opset)
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(size=(8, 8, 1, 1)) for name in "wv"} | weights
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(a), name) for name, a in weights.items()
    )
    return model, {"x": rng.standard_normal((1, 8, 16, 16), np.float32)}


@pytest.mark.parametrize(
    "resize",
    [
        'Resize<mode="cubic">(p, , twice)',
        'Resize<mode="cubic">(p, , half)',
        'Resize<mode="linear">(p, , twice)',
        'Resize<mode="linear", antialias=1>(p, , half)',
        'Resize<axes=[2, 3], keep_aspect_ratio_policy="not_larger">(p, , , sizes)',
        """Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize",
            extrapolation_value=-9.0>(p, crop, twice)""",
    ],
)
def test_unusual_resizes(resize):
    model, feeds = convolutions(
        f"sizes = Constant<value_ints=[20, 24]>()  c = Conv(x, w)  p = Relu(c)  r = {resize}  y = Conv(r, v)",
        twice=[1, 1, 2, 2],
        half=[1, 1, 0.5, 0.5],
        crop=[0, 0, -0.2, 0, 1, 1, 1, 1.3],
    )
    [got], [expected] = run(ortops.quantize(model, feeds), feeds), run(model, feeds)
    assert np.abs(got - expected).max() < 0.02 * np.ptp(expected)


def test_the_convolution_that_decodes_boxes_stays_in_float():
    model, feeds = convolutions(
        "c = Conv(x, w)  s = Softmax<axis=2>(c)  t = Transpose<perm=[0, 2, 1, 3]>(s)  y = Conv(t, bins)",
        bins=np.arange(16).reshape(1, 16, 1, 1),
    )
    result = ortops.quantize(model, feeds)
    assert [node.op_type for node in result.graph.node][-3:] == ["Softmax", "Transpose", "Conv"]


@pytest.mark.parametrize("activation", ["Identity", "Relu"])
def test_onnx_runtime_does_not_round_a_float_layer_between_int8_ones(activation, tmp_path):
    model, feeds = convolutions(f"a = Conv(x, w)  b = Conv(a, v)  c = {activation}(b)  y = Conv(c, w)")
    assert executed(ortops.quantize(model, feeds, exclude=["b"]), tmp_path)["QLinearConv"] == 2


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_biases_take_back_the_shift_from_rounded_weights(groups):
    weights = np.full((8, 8 // groups, 3, 3), 0.007)  # These round to 0.
    weights[:, 0, 0, 0] = 1
    model, feeds = convolutions(f"y = Conv<group={groups}>(x, w)", w=weights)
    feeds["x"] += np.arange(8, dtype=np.float32).reshape(8, 1, 1)
    errors = run(ortops.quantize(model, feeds), feeds)[0] - run(model, feeds)[0]
    assert np.abs(errors.mean((0, 2, 3))).max() < 0.02


@pytest.mark.parametrize(
    ("activation", "saturates"),
    [
        ("y = HardSwish(c)", True),
        ("g = Sigmoid(c)  y = Mul(c, g)", True),
        ("g = HardSigmoid(c)  y = Mul(g, c)", True),
        ("a = Add(c, three)  g = Clip(a, zero, six)  m = Mul(c, g)  y = Div(m, six)", True),
        ("g = Sigmoid(c)  m = Mul(c, g)  y = Add(m, c)", False),
        ("g = Tanh(c)  y = Mul(c, g)", False),
    ],
)
def test_no_levels_are_spent_where_the_activation_is_zero(activation, saturates):
    bias = [-500, *[0] * 7]
    model, feeds = convolutions(f"c = Conv(x, w, b)  {activation}", b=bias, three=3, zero=0, six=6)
    [got], [expected] = run(ortops.quantize(model, feeds, check=False), feeds), run(model, feeds)
    assert np.abs(got - expected).max() < (0.3 if saturates else 3)


def test_a_float_node_reads_the_exact_input_of_a_convolution():
    model = network(
        NETWORK.replace("float[R, 4] boxes", "float[] boxes").replace("Add(rois, rois)", "Neg(image)")
    )
    assert_close(ortops.quantize(model, SAMPLES), model)


def test_it_runs_the_kernels_of_onnx_runtimes_quantizer_with_less_error(tmp_path):
    model = network("""(float[1, 3, H, W] image, float[R, 4] rois) => (float[] y) {
        a = Conv(image, w1, shift)  b = Relu(a)  c = MaxPool<kernel_shape=[2, 2]>(b)
        d = Conv<pads=[1, 1, 1, 1]>(c, w2, gain)  e = Add(d, c)  y = Conv(e, w3) }""")
    del model.opset_import[1:]
    onnx.save(ortops.infer_shapes(model), tmp_path / "float.onnx")
    reader = SimpleNamespace(get_next=iter([*SAMPLES, None]).__next__)
    options = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", reader, **options)
    ours, theirs = ortops.quantize(model, SAMPLES, check=False), onnx.load(tmp_path / "int8.onnx")
    assert executed(ours, tmp_path) == executed(theirs, tmp_path)
    errors = [run(each, SAMPLES[0])[0] - run(model, SAMPLES[0])[0] for each in (ours, theirs)]
    assert np.linalg.norm(errors[0]) < np.linalg.norm(errors[1])


def test_inputs_without_boxes_calibrate_beside_others_but_not_alone():
    inputs = [sample(0, boxes=0), *SAMPLES, sample(1, boxes=0)]
    assert_close(ortops.quantize(network(), inputs, check=False), network())
    with pytest.raises(OrtopsError, match="node 'head': 'pooled' is empty for all inputs"):
        ortops.quantize(network(), sample(0, boxes=0))


def test_bad_requests_are_refused(quantized):
    infinite = SAMPLES[0] | {"image": np.full((1, 3, 4, 4), np.inf, np.float32)}
    no_rows = SAMPLES[0] | {"image": np.ones((1, 3, 0, 4), np.float32)}
    for model, inputs, options, message in [
        (network(), [], {}, "at least one input"),
        (network(), [SAMPLES[0], infinite], {}, "not finite"),
        (network(), [SAMPLES[0], no_rows], {}, "failed on calibration input 2"),
        (network(), SAMPLES, {"exclude": ["tail"]}, "no such node"),
        (network(opset=6), SAMPLES, {}, "opset 7 to"),
        (network(), SAMPLES, {"check": False, "layout": "tensors"}, "no effect"),
        (quantized, SAMPLES, {}, "quantized already"),
        (parse("(float[2] x) => (float[2] y) { y = Relu(x) }"), SAMPLES, {}, "nothing to quantize"),
    ]:
        with pytest.raises(OrtopsError, match=message):
            ortops.quantize(model, inputs, **options)


def test_the_command_reads_external_weights_and_a_folder_of_inputs(tmp_path):
    source, folder, output = tmp_path / "my model.onnx", tmp_path / "some inputs", tmp_path / "int8.onnx"
    onnx.save(network(), source, save_as_external_data=True, location="weights")
    folder.mkdir()
    assert run_command("quantize", source, "--inputs", folder, "-o", output).status == 2
    assert not output.exists()
    for index, feeds in enumerate(SAMPLES):
        np.savez(folder / f"{index}.npz", **feeds)
    status, out, _ = run_command("quantize", source, "--inputs", folder, "-o", output)
    assert status == 0 and out.startswith("PASS") and f"wrote {output}\n" in out
    assert_close(output, network())
    assert {path.name for path in tmp_path.iterdir()} == {source.name, "weights", folder.name, output.name}


def test_the_demo_still_finds_the_cat(tmp_path):
    """Its weights come from Hugging Face on first use."""
    model, photo = region_classifier.build(), region_classifier.EXAMPLE_PHOTO
    with Image.open(photo) as image:
        image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "mirrored.png")
    result = ortops.quantize(model, tmp_path / "mirrored.png")
    assert executed(result, tmp_path)["QLinearConv"] == sum(
        node.op_type == "Conv" for node in model.graph.node
    )
    [feeds] = read_inputs(model, photo)
    (boxes, scores, labels), (float_boxes, float_scores, float_labels) = run(result, feeds), run(model, feeds)
    assert labels[0] == float_labels[0] and abs(scores[0] - float_scores[0]) < 0.1
    assert iou(boxes[:1], float_boxes[:1]).item() > 0.7

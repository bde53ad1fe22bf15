"""Targets, fixed input shapes, opsets, and ending a model before its suppression."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ortops
from ortops import ops
from ortops.graph import matching as m
from ortops.graph.editing import Editor, rewrite
from ortops.graph.protos import opset_of
from support import patterns
from support.command import run_command
from support.graphs import shapes_of
from support.paddle_files import write_pdmodel
from support.rewriting import assert_equivalent, changed, op_types, parse, random_boxes, random_feeds

DETECTOR = """(float[N,M,4] corners, float[N,2,M] logits) => (int64[K,3] kept, float[N,2,M] negated)
<int64[1] most = {5}, float[1] iou = {0.5}> {
    chances = Sigmoid(logits)
    negated = Neg(logits)
    kept = NonMaxSuppression(corners, chances, most, iou)
}"""
POOLING = """(float[N,2,H,W] x, float[3,4] boxes) => (float[3,2,2,2] y, float[N,2,?,?] large)
<int64[3] images = {0,0,0}, float[4] twice = {1,1,2,2}, float[0] none = {}> {
    y = RoiAlign<output_height=2, output_width=2, sampling_ratio=2>(x, boxes, images)
    large = Resize<mode="linear">(x, none, twice)
}"""


def detector_feeds():
    random = np.random.default_rng(0)
    return {"corners": random_boxes(random, 20)[None], "logits": random.standard_normal((1, 2, 20), "f")}


def in_plain_onnxruntime(model, feeds):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return dict(zip([value.name for value in session.get_outputs()], session.run(None, feeds), strict=True))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(DETECTOR), "model.onnx")
    np.savez("inputs.npz", **detector_feeds())
    return tmp_path


def test_standard_is_the_way_back():
    model = parse(DETECTOR)
    ours = ortops.optimize(model)
    assert "GreedyNms" in op_types(ours)
    back = ortops.optimize(ours, "standard")
    assert ops.DOMAIN not in {each.domain for each in back.opset_import}
    assert_equivalent(back, model, detector_feeds())


@pytest.mark.parametrize(
    ("target", "needs"),
    [
        *((each, "It needs the ortops library") for each in ("any", "cpu", "CUDA")),
        ("standard", "It runs without"),
    ],
)
def test_the_command_says_whether_the_library_is_needed(folder, target, needs):
    status, out, _ = run_command("optimize", "model.onnx", "-o", "out.onnx", "--target", target)
    assert status == 0 and out.splitlines()[-1].startswith(needs)


def test_fixed_sizes_reach_the_outputs_and_the_inputs_that_share_their_names():
    model = parse(DETECTOR)
    result = ortops.optimize(model, input_shapes={"corners": [-1, 20, 4]})
    assert shapes_of(result.graph)["logits"] == shapes_of(result.graph)["negated"] == ["N", 2, 20]
    assert_equivalent(model, result, detector_feeds())


def test_arithmetic_on_fixed_sizes_goes():
    model = parse("""(float[N,H,W] x) => (float[N,?] y) <int64[1] rest = {-1}> {
        images = Shape<end=1>(x)  target = Concat<axis=0>(images, rest)  y = Reshape(x, target) }""")
    result = ortops.optimize(model, input_shapes={"x": (2, 3, 4)})
    assert (op_types(result), shapes_of(result.graph)["y"]) == ({"Reshape": 1}, [2, 12])
    assert_equivalent(model, result, random_feeds(result))


@pytest.mark.parametrize("target", ["any", "standard"])
@pytest.mark.parametrize(("source", "opset"), [(11, 18), (13, 11), (16, 21), (19, 16), (21, 17)])
def test_an_opset_is_delivered(source, opset, target):
    model = parse(POOLING, source, ir_version=10)
    result = ortops.optimize(model, target, opset=opset)
    assert opset_of(result) == opset
    onnx.checker.check_model(result)
    boxes = random_boxes(np.random.default_rng(0), 3, 5)
    assert_equivalent(model, result, random_feeds(model, N=1, H=5, W=6) | {"boxes": boxes})


@pytest.mark.parametrize(("source", "opset", "side"), [(17, 21, 6), (20, 18, 6), (20, 18, 7)])
def test_the_pooling_of_resnet_d_crosses_opset_19(source, opset, side):
    text = f"""(float[1,2,{side},6] x) => (float[1,2,?,3] y) {{
        y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(x) }}"""
    model = parse(text, source)
    assert_equivalent(model, ortops.optimize(model, opset=opset))
    with pytest.raises(ortops.OrtopsError, match="AveragePool"):
        ortops.optimize(parse(changed(text, "ceil_mode", "pads=[1,0,0,0], ceil_mode"), source), opset=opset)


def test_an_opset_that_cannot_express_a_node_is_refused_by_its_name():
    with pytest.raises(ortops.OrtopsError, match=r"(?s)opset 13.*GridSample"):
        ortops.optimize(parse(patterns.ATTENTION), "standard", opset=13)


@pytest.mark.parametrize("was_optimized", [False, True])
def test_a_stripped_model_gives_what_entered_its_suppression(was_optimized):
    model, feeds = parse(DETECTOR), detector_feeds()
    result = ortops.optimize(ortops.optimize(model) if was_optimized else model, strip_nms=True)
    outputs = in_plain_onnxruntime(result, feeds)
    assert list(outputs) == ["negated", "boxes", "scores"]
    np.testing.assert_array_equal(outputs["boxes"], feeds["corners"])
    np.testing.assert_allclose(outputs["scores"], 1 / (1 + np.exp(-feeds["logits"])), atol=1e-6)


def test_stripping_gives_the_boxes_before_their_shift_by_class():
    model = parse("""(float[M,4] all, float[M] chances, int64[M] classes)
    => (float[K,4] a, float[K] b, int64[K] c)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[2] front = {0,1}, int64 two = {2}, float far = {999}> {
        numbers = Cast<to=1>(classes)  column = Unsqueeze(numbers, one)  shifts = Mul(column, far)
        shifted = Add(all, shifts)  x = Unsqueeze(shifted, zero)  s = Unsqueeze(chances, front)
        rows = NonMaxSuppression(x, s, two)  keep = Gather<axis=1>(rows, two)
        a = Gather(all, keep)  b = Gather(chances, keep)  c = Gather(classes, keep) }""")
    feeds = random_feeds(model, M=9) | {"classes": np.arange(9)}
    outputs = in_plain_onnxruntime(ortops.optimize(model, strip_nms=True), feeds)
    assert list(outputs) == ["boxes", "scores", "labels"]
    assert all(map(np.array_equal, outputs.values(), feeds.values()))


def test_the_options_together_are_validated(folder):
    options = ["--strip-nms", "--opset", 13, "--input-shape", "corners=1,20,4", "--inputs", "inputs.npz"]
    status, out, err = run_command("optimize", "model.onnx", "-o", "out.onnx", *options)
    assert status == 0 and "PASS" in out, out + err
    result = onnx.load("out.onnx")
    assert (opset_of(result), shapes_of(result.graph)["scores"]) == (13, [1, 2, 20])


def test_export_takes_the_same_options(folder):
    write_pdmodel(folder, [("relu", {})])
    assert run_command("export", folder, "-o", "default.onnx").status == 0
    assert opset_of(onnx.load("default.onnx")) == 18
    options = ["--target", "standard", "--opset", 13, "--input-shape", "x=7,3"]
    status, out, _ = run_command("export", folder, "-o", "out.onnx", *options)
    assert (status, opset_of(onnx.load("out.onnx")), "x: float32 [7, 3]" in out) == (0, 13, True)
    assert "no suppression" in run_command("export", folder, "-o", "out.onnx", "--strip-nms").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "tpu"], "tpu"),
        (["--opset", 3], "opset: expected 11 to"),
        (["--input-shape", "1,20,4"], "such as image=1,3,640,640"),
        (["--input-shape", "image=1,20,4"], "it has 'corners', 'logits'"),
        (["--input-shape", "corners=20,4"], "has 3 axes"),
        (["--input-shape", "corners=1,20,5"], "is fixed at 4"),
        (["--input-shape", "corners=0,20,4"], "expected sizes from 1"),
        (["--input-shape", "corners=1,20,4", "--input-shape", "corners=2,20,4"], "twice"),
    ],
)
def test_bad_options(folder, options, message):
    status, _, err = run_command("optimize", "model.onnx", "-o", "out.onnx", *options)
    assert status == 2 and message in err
    assert not (folder / "out.onnx").exists()


def test_rewrites_reach_into_functions():
    text = "(float[1,4,2,2] x) => (float[1,4,2,2] y) { y = local.Normal(x) }"
    function = '<domain: "local", opset_import: ["": 18]> Normal (a) => (b) { b = LRN<size=3>(a) }'
    model = parse(f"{text} {function}")
    model.opset_import.add(domain="local", version=1)
    result = ortops.optimize(model)
    assert op_types(result) == {"CrossMapNorm": 1}
    assert_equivalent(model, result)


@pytest.mark.parametrize("fault", [TypeError, IndexError, ValueError])
def test_only_a_failed_match_counts_as_one(fault):
    def raising(error):
        def build(node, edit):
            raise error

        return rewrite("faulty", "Neg")(build)

    editor = Editor(parse(changed(DETECTOR, "Sigmoid", "Neg")))
    assert editor.apply(raising(m.NoMatch)) == 0
    with pytest.raises(fault):
        editor.apply(raising(fault))

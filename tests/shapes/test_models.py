"""Whole models: what is trusted, names, subgraphs, functions, files and other tools."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ortops
from ortops import ops
from ortops.shapes.corrections import CORRECTIONS
from support.command import run_command
from support.graphs import parse, shapes_of

HEAD = """(float[N, 2, H, W] x, float[R, 5] rois) => (float[?, ?] y) {
    pooled = ai.ortops.RoiPool<pooled_height=7, pooled_width=7>(x, rois)  y = Flatten(pooled) }"""


def shapes(text, **options):
    return shapes_of(ortops.infer_shapes(parse(text, **options)).graph)


def test_the_input_is_untouched_and_a_second_pass_changes_nothing():
    model = parse("(float[?, 3] x) => (int64[?, ?] y) { n = NonZero(x)  y = Transpose(n) }")
    before = model.SerializeToString()
    once = ortops.infer_shapes(model)
    assert model.SerializeToString() == before and once.graph.input == model.graph.input
    assert ortops.infer_shapes(once) == once


def test_stale_shapes_do_not_reach_the_results():
    model = parse("""(float[1, 2, 4, 4] x, float[R, 4] r) => (int64[7] y) <float[5, 3] t, float[1] gone> {
        t = ai.ortops.RoiPool(x, r)  y = Shape(t) }""")
    inferred = ortops.infer_shapes(model)
    assert shapes_of(inferred.graph) == {"x": [1, 2, 4, 4], "r": ["R", 4], "t": ["R", 2, 1, 1], "y": [4]}
    feeds = {"x": np.ones((1, 2, 4, 4), np.float32), "r": np.ones((3, 4), np.float32)}
    assert ortops.InferenceSession(inferred).run(None, feeds)[0].tolist() == [3, 2, 1, 1]


def test_declared_shapes_are_kept_where_an_unknown_operator_hides_them():
    text = """(float[A] x) => (float[A, 3] y, float[A, 100, K] z, float[9] stale) <float[A, 3] t> {
        t = other.Thing(x)  u = Neg(t)  y = Relu(u)  undeclared = other.Thing(x)  z = Relu(undeclared)
        stale = Relu(x) }"""
    once = ortops.infer_shapes(parse(text))
    assert shapes_of(once.graph) == {
        **{name: ["A", 3] for name in "tuy"},
        **{"x": ["A"], "z": ["A", 100, "K"], "stale": ["A"]},
    }
    assert ortops.infer_shapes(once) == once


def test_a_kept_name_never_stands_for_two_sizes():
    found = shapes("""(float[A] x) => (float[] y) <float[NonZero_0] t, float[NonZero_1] u> {
        t = other.Thing(x)  n = NonZero(x)  u = other.Thing(x)  y = Relu(u) }""")
    assert len({found["t"][0], found["n"][1], found["u"][0]}) == 3


def test_a_loop_keeps_its_optional_types():
    model = parse("""(int64 n, bool go, optional(seq(float[2])) s) => (seq(float[2]) y) {
        y = Loop(n, go, s) <body = b (int64 i, bool c, optional(seq(float[2])) v)
            => (bool d, seq(float[2]) w) { d = Identity(c)  w = OptionalGetElement(v) }> }""")
    ortops.InferenceSession(model)
    ortops.InferenceSession(ortops.infer_shapes(model))


def test_a_fault_in_a_rule_is_not_blamed_on_the_model(monkeypatch):
    monkeypatch.setitem(CORRECTIONS, "Relu", lambda node, output: node.misspelt)
    with pytest.raises(AttributeError, match="fault in ortops's shape rule for Relu"):
        shapes("(float[A] x) => (float[] y) { y = Relu(x) }")


def test_outputs_keep_their_names_for_sizes_unless_those_claim_an_equality():
    found = shapes("""(float[A] x) => (int64[1, kept] a, int64[1, kept] b, int64[1, A] c) {
        t = NonZero(x)  a = Identity(t)  b = NonZero(x)  c = NonZero(x) }""")
    assert [found[name][1] for name in "tabc"] == ["kept", "kept", "NonZero_1", "NonZero_2"]


def test_new_names_avoid_the_models():
    assert shapes("(float[NonZero_0] x) => (int64[] y) { y = NonZero(x) }")["y"] == [1, "NonZero_1"]


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("batch size", "2*(batch size)"),
        ("a.0", "2*(a.0)"),
        ("E", "2*E"),
        ("?", "x_0 + x_1"),
        (-1, "x_0 + x_1"),
    ],
)
def test_odd_input_sizes(size, expected):
    model = parse("(float[] x) => (float[] y) { t = Transpose(x)  y = Concat<axis=0>(x, t) }")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, [size, size]))
    assert shapes_of(ortops.infer_shapes(model).graph)["y"][0] == expected


def test_an_initializer_that_can_be_overridden_is_no_constant():
    text = "(float[6] x, int64[2] s) => (float[] y) <int64[2] s = {2, 3}> { y = Reshape(x, s) }"
    assert shapes(text)["y"] == ["Reshape_0", "Reshape_1"]


def test_subgraphs_get_shapes_and_keep_their_equalities_to_themselves():
    model = parse("""(float[N, 2, H, W] x, float[R, D] r, int32[N] n, bool c) => (float[] y, float[] z) {
        y = If(c) <
            then_branch = a () => (float[9] p) { p = ai.ortops.RoiPool(x, r, n)  inside = Identity(r) },
            else_branch = b () => (float[9] q) { q = ai.ortops.RoiPool<pooled_width=3>(x, r) }>
        z = Identity(r) }""")
    graph = ortops.infer_shapes(model).graph
    assert shapes_of(graph.node[0].attribute[0].g) == {"p": ["R", 2, 1, 1], "inside": ["R", 4]}
    assert (shapes_of(graph)["y"], shapes_of(graph)["z"]) == (["R", 2, 1, "If_0"], ["R", "D"])


def test_a_branch_that_the_sizes_rule_out_is_no_error():
    found = shapes("""(float[3, 2] x, bool c) => (float[] y) <int64[1] axis = {0}> { y = If(c) <
        then_branch = a () => (float[] p) { p = Squeeze(x, axis) },
        else_branch = b () => (float[] q) { q = Identity(x) }> }""")
    assert found["y"] is None


def test_loops_keep_what_no_trip_changes():
    found = shapes("""(float[R, 4] x, float[N] v) => (float[] y, float[] z) { n = Size(v)
        y, z = Loop(n, , x) <body = g (int64 i, bool go, float[] s) => (bool on, float[] t, float[] u) {
            on = Identity(go)  t = Concat<axis=0>(s, x)  u = ai.ortops.Reduce<axes=[0]>(t) }> }""")
    assert (found["y"], found["z"]) == (["Loop_0", 4], ["N", 4])


def test_functions_are_followed_for_each_call():
    function = """<domain: "local", opset_import: ["": 18, "ai.ortops": 1]>
        Head <bins> (x, r, n) => (y) {
            p = ai.ortops.RoiPool<pooled_height: int = @bins>(x, r, n)  y = Flatten(p) }"""
    text = """(float[N, 2, H, W] x, float[R, 5] r) => (float[] y, float[] z) {
        y = local.Head<bins=7>(x, r)  z = local.Head(x, r) }"""
    found = shapes(text, functions=function)
    assert (found["y"], found["z"]) == (["R", 14], ["R", 2])


def test_sequences_keep_their_element_type():
    model = parse(
        "(float[A] x, int64 i) => (float[] y) { s = SequenceConstruct(x, x)  y = SequenceAt(s, i) }"
    )
    [sequence] = ortops.infer_shapes(model).graph.value_info
    assert sequence.type.sequence_type.elem_type.tensor_type.elem_type == TensorProto.FLOAT


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("MatMul(x, x)", "3 vs 2"),
        ("Reshape(x, five)", r"\[2, 3\] the shape \[5\]"),
        ("Slice(x, five, five, five)", "specification"),
        ("If(x)", "specification"),
        ("ai.ortops.Future(x)", "newer ortops"),
    ],
)
def test_impossible_nodes_are_named(node, message):
    with pytest.raises(ortops.OrtopsError, match=f"node 'y': .*{message}"):
        shapes(f"(float[2, 3] x) => (float[] y) <int64[1] five = {{5}}> {{ y = {node} }}")


def test_formulas_stay_short_in_a_deep_graph():
    nodes = "".join(
        f"a{i} = MaxPool<kernel_shape=[3], strides=[2], pads=[1, 1]>(t{i})"
        f"t{i + 1} = Concat<axis=2>(a{i}, t{i})"
        for i in range(40)
    )
    found = shapes(f"(float[1, 1, H] t0) => (float[] t40) {{ {nodes} }}")
    assert max(len(shape[2]) for shape in found.values()) < 200


def test_onnx_tools_work_once_the_schemas_are_registered(monkeypatch):
    # The package would import torch.
    monkeypatch.syspath_prepend(Path(onnxruntime.__file__).parent / "tools")
    from symbolic_shape_infer import SymbolicShapeInference

    ortops.register_schemas()
    ortops.register_schemas()
    assert all(onnx.defs.has(name, ops.DOMAIN) for name in ops.OPERATORS)
    model = parse(HEAD)
    onnx.checker.check_model(model, full_check=True)
    onnx.checker.check_model(ortops.infer_shapes(model), full_check=True)
    assert shapes_of(onnx.shape_inference.infer_shapes(model, strict_mode=True).graph)["y"] == ["R", 98]
    assert shapes_of(SymbolicShapeInference.infer_shapes(model).graph)["y"] == ["R", 98]

    model = parse("""(float[N, M, 4] b, float[N, 3, M] s) => (float[?, ?] y, float[?, ?] z) {
        y, n, i = ai.ortops.MultiClassNms(b, s, )  z, m = ai.ortops.MultiClassNms(b, s) }""")
    for infer in (onnx.shape_inference.infer_shapes, SymbolicShapeInference.infer_shapes):
        found = shapes_of(infer(model).graph)
        assert found["y"][1] == 6 and found["i"][0] == found["y"][0] != found["z"][0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pooled_width", "pooled_with", "pooled_with"),
        ("pooled_width=7", "pooled_width=0", "pooled_width"),
        ("[R, 5]", "[R, 3]", "4 or 5 columns"),
        ("float[R, 5]", "double[R, 5]", "rois"),
    ],
)
def test_the_checker_refuses_bad_nodes(old, new, message):
    ortops.register_schemas()
    with pytest.raises((onnx.checker.ValidationError, onnx.shape_inference.InferenceError), match=message):
        onnx.checker.check_model(parse(HEAD.replace(old, new)), full_check=True)


def test_plain_onnx_runtime_sees_the_shapes():
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(ortops.get_library_path())
    model = ortops.infer_shapes(parse(HEAD)).SerializeToString()
    [output] = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).get_outputs()
    assert output.shape == ["R", 98]


@pytest.fixture
def external(tmp_path):
    model = parse(HEAD.replace("y = Flatten(pooled)", "flat = Flatten(pooled)  y = MatMul(flat, w)"))
    model.graph.initializer.append(numpy_helper.from_array(np.ones((98, 81), np.float32), "w"))
    onnx.save(model, tmp_path / "a model.onnx", save_as_external_data=True, location="weights")
    return tmp_path / "a model.onnx"


def test_the_command_prints_a_table_and_saves_without_reading_weights(external, tmp_path):
    (tmp_path / "weights").unlink()
    assert run_command("shapes", external, "-o", tmp_path / "out.onnx") == (
        0,
        "OPERATOR  TENSOR  TYPE     SHAPE\n"
        "(input)   x       float32  [N, 2, H, W]\n"
        "(input)   rois    float32  [R, 5]\n"
        "RoiPool   pooled  float32  [R, 2, 7, 7]\n"
        "Flatten   flat    float32  [R, 98]\n"
        "MatMul    y       float32  [R, 81]\n",
        "It needs the ortops library for: RoiPool (1)\n",
    )
    assert shapes_of(onnx.load(tmp_path / "out.onnx", load_external_data=False).graph)["y"] == ["R", 81]


@pytest.mark.parametrize("name", ["a model.onnx", "out.onnx", "other/out.onnx"])
def test_the_saved_model_finds_its_weights(external, tmp_path, name):
    (tmp_path / "other").mkdir()
    assert run_command("shapes", external, "-o", tmp_path / name)[0] == 0
    feeds = {"x": np.ones((1, 2, 8, 8), np.float32), "rois": np.array([[0, 0, 0, 7, 7]], np.float32)}
    assert ortops.InferenceSession(tmp_path / name).run(None, feeds)[0].tolist() == [[98] * 81]


def test_the_command_writes_nothing_for_a_contradiction(tmp_path):
    onnx.save(parse(HEAD.replace("[R, 5]", "[R, 3]")), tmp_path / "bad.onnx")
    status, _, output = run_command("shapes", tmp_path / "bad.onnx", "-o", tmp_path / "out.onnx")
    assert status == 2 and "node 'pooled': RoiPool: rois" in output and not (tmp_path / "out.onnx").exists()

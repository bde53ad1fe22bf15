"""Planted faults must be caught, and traced to their node."""

import numpy as np
import pytest
from onnx import parser

import ortops
from ortops.graph.files import save_model
from ortops.validation import Kind
from support.small_detector import TO_CORNERS, detector, scenes, weights


def one_weight_changed():
    kernel = weights()["w2"]
    kernel[3, 2, 1, 1] += 0.05
    return kernel


FAULTS = {
    "box format swapped": ({"to_corners": np.eye(4) + np.eye(4, k=2)}, "corners"),
    "x and y swapped": ({"to_corners": np.array(TO_CORNERS)[:, [1, 0, 3, 2]]}, "corners"),
    "boxes shifted half a pixel": ({"shift": 0.5}, "rois"),
    "resize shifted half a pixel": ({"resize": "asymmetric"}, "features"),
    "one changed weight": ({"w2": one_weight_changed()}, "conv2"),
    "wrong spatial_scale": ({"scale": 0.125}, "pooled"),
    "wrong score threshold": ({"threshold": 0.45}, "selected"),
}


@pytest.mark.parametrize(("fault", "node"), FAULTS.values(), ids=FAULTS)
def test_planted_fault_is_traced_to_its_node_alone(fault, node):
    report = ortops.validate(detector(**fault), detector(), scenes(3))
    assert report.verdict == "fail"
    assert report.trace.first.node == node and not report.trace.unchecked
    assert [layer.node for layer in report.trace.layers if layer.own_error > 0] == [node]
    assert f"first to differ  '{node}'" in report.summary()


@pytest.mark.parametrize(("fault", "node"), FAULTS.values(), ids=FAULTS)
def test_a_model_too_large_for_one_pass_is_traced_in_two(monkeypatch, fault, node):
    monkeypatch.setattr("ortops.validation.tracing.MOST_ELEMENTS", 3000)
    trace = ortops.validate(detector(**fault), detector(), scenes(1)).trace
    assert trace.first.node == node and trace.first in trace.layers
    assert next(layer.node for layer in trace.layers if layer.own_error > trace.tolerance) == node
    assert "conv1" not in [layer.node for layer in trace.layers]


def test_a_model_with_sequences_and_bfloat16_is_traced():
    def model(op):
        return parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
            g (float[2] x) => (float[2] y) {{
                parts = SplitToSequence (x)
                joined = ConcatFromSequence <axis = 0> (parts)
                narrow = Cast <to = 16> (joined)
                wide = Cast <to = 1> (narrow)
                y = {op} (wide)
            }}""")

    assert ortops.validate(model("Exp"), model("Abs"), {"x": np.ones(2)}).trace.first.node == "y"


def test_models_in_files_with_external_weights(tmp_path):
    save_model(detector(scale=0.125), tmp_path / "a model.onnx", external_weights=True)
    save_model(detector(), tmp_path / "b.onnx", external_weights=True)
    assert (tmp_path / "b.onnx.data").stat().st_size
    assert (
        ortops.validate(tmp_path / "a model.onnx", tmp_path / "b.onnx", scenes(1)).trace.first.node
        == "pooled"
    )
    assert ortops.validate(tmp_path / "b.onnx", "numpy", scenes(1)).passed


def rename(model, old, new):
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
    return model


def test_nodes_that_the_reference_does_not_show_share_the_blame():
    report = ortops.validate(detector(scale=0.125), rename(detector(), "pooled", "other"), scenes(1))
    assert (report.trace.first.node, report.trace.unchecked) == ("vectors", ("pooled",))


def test_a_name_that_means_something_else_takes_no_blame():
    reference = rename(rename(detector(), "conv1", "other"), "relu1", "conv1")
    assert ortops.validate(detector(scale=0.125), reference, scenes(1)).trace.first.node == "pooled"


def test_a_reference_of_outputs_alone_blames_no_node():
    [feeds] = scenes(1)
    report = ortops.validate(
        detector(shift=0.5), lambda image: ortops.InferenceSession(detector()).run(None, feeds), feeds
    )
    assert report.trace.first is None and "not traced: the reference shows no value" in report.summary()


def top_k(nudge, gain):
    return parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]> g (float[4] x) => (float[1] y)
        <float[4] nudge = {{0, {nudge}, 0, 0}}, int64[1] k = {{1}}, float[4] table = {{1, 2, 3, 4}},
         float gain = {{{gain}}}> {{
            keys = Add (x, nudge)
            best, chosen = TopK (keys, k)
            picked = Gather (table, chosen)
            y = Mul (picked, gain)
        }}""")


def test_a_tie_in_top_k_takes_no_blame():
    feeds = {"x": np.array([1, 1, 0, 0], np.float32)}
    assert ortops.validate(top_k(1e-6, 3), top_k(0, 1), feeds).trace.first.node == "y"
    tie_alone = ortops.validate(top_k(1e-6, 1), top_k(0, 1), feeds)
    assert tie_alone.verdict == "fail" and "no node differs" in tie_alone.summary()


def test_an_exact_tie_broken_the_other_way_takes_no_blame():
    saved = {"keys": np.ones(4), "best": np.ones(1), "chosen": np.array([3]), "picked": [4.0], "y": [4.0]}
    assert ortops.validate(top_k(0, 3), saved, {"x": np.ones(4)}).trace.first.node == "y"


def test_a_fault_inside_a_branch_is_traced_to_the_if():
    def model(op):
        return parser.parse_model(f"""
            <ir_version: 9, opset_import: ["": 18]> g (float[2] x) => (float[2] y) <bool c = {{1}}> {{
                a = Neg (x)
                b = If (c) <then_branch = t () => (float[2] p) {{ p = {op} (a) }},
                            else_branch = e () => (float[2] q) {{ q = Neg (a) }}>
                y = Neg (b)
            }}""")

    assert ortops.validate(model("Exp"), model("Abs"), {"x": np.ones(2)}).trace.first.op_type == "If"


def test_thresholds_come_from_the_graph():
    [feeds] = scenes(1)
    lowest = ortops.InferenceSession(detector()).run(["scores"], feeds)[0].min()
    report = ortops.validate(detector(threshold=lowest + 1e-5), detector(threshold=lowest - 1e-5), feeds)
    assert report.passed and report.counts[Kind.AT_SCORE] == 1
    assert report.causes == {f"{lowest + 1e-5:.4g} in 'selected' (NonMaxSuppression)"}


def test_a_model_that_crashes_fails():
    report = ortops.validate(detector(anchors=np.ones((2, 4))), detector(), scenes(1))
    assert report.verdict == "fail" and "the model failed where the reference did not" in report.summary()


def test_a_resize_to_a_computed_size_is_traced():
    def model(mode):
        return parser.parse_model(f"""
            <ir_version: 9, opset_import: ["": 18]> g (float[1, 1, H, W] x) => (float[1, 1, A, B] y) {{
                size = Shape <start = 2> (x)
                twice = Add (size, size)
                y = Resize <mode = "{mode}", axes = [2, 3]> (x, , , twice)
            }}""")

    feeds = {"x": np.arange(4.0).reshape(1, 1, 2, 2)}
    assert ortops.validate(model("nearest"), model("linear"), feeds).trace.first.op_type == "Resize"

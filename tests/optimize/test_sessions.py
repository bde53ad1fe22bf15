"""A session rewrites its model in memory, for its device, and shows its user nothing of that."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ortops
from ortops.optimizer import in_session, record
from ortops.optimizer.rewrites import REWRITES
from ortops.runtime import session as sessions
from ortops.runtime import source
from support.calls import assert_same
from support.rewriting import changed, op_types, parse, random_feeds

CPU = ["CPUExecutionProvider"]
NETWORK = """(float[N,3,16,16] image) => (float[N,32,16,16] y) {
    features = Conv<pads=[2,2,2,2]>(image, weights)
    normal = LRN<size=3, alpha=0.5>(features)
    y = Softmax<axis=1>(normal)
}"""
LRN = "LRN -> CrossMapNorm"


@pytest.fixture
def network():
    model = parse(NETWORK)
    weights = np.random.default_rng(0).standard_normal((32, 3, 5, 5), np.float32) / 8
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    onnx.helper.set_model_props(model, {"names": "cat, dog"})
    return model


def assert_like_plain(session, model):
    def seen(each):
        values = (*each.get_inputs(), *each.get_outputs())
        return [(v.name, v.type, v.shape) for v in values], each.get_modelmeta().custom_metadata_map

    plain = onnxruntime.InferenceSession(model.SerializeToString(), providers=CPU)
    feeds = random_feeds(model, N=2)
    assert seen(session) == seen(plain)
    assert_same(session.run(None, feeds), plain.run(None, feeds), 1e-5, 1e-5)


@pytest.mark.parametrize("form", ["proto", "bytes", "file", "external weights", "large external weights"])
def test_every_form_of_a_model_is_rewritten(network, form, tmp_path, monkeypatch):
    content, path = network.SerializeToString(), tmp_path / "a model.onnx"
    onnx.save(onnx.load_from_string(content), path, save_as_external_data="external" in form)
    files = {file: file.read_bytes() for file in tmp_path.iterdir()}
    if "large" in form:
        monkeypatch.setattr(source, "_MOST_BYTES_COPIED", 0)
    session = ortops.InferenceSession({"proto": network, "bytes": content}.get(form, path), providers=CPU)
    assert session.rewrites[LRN] == 1 and any("Softmax" in title for title in session.rewrites)
    assert_like_plain(session, network)
    assert network.SerializeToString() == content
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == files
    session.set_providers(CPU)
    assert session.rewrites[LRN] == 1
    assert_like_plain(session, network)


def test_it_can_be_turned_off(network):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    assert not ortops.InferenceSession(network, options, CPU).rewrites
    assert not ortops.InferenceSession(network, None, CPU, optimize=False).rewrites


def test_a_file_that_the_runtime_saves_needs_no_library(network, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 3
    ortops.InferenceSession(network, options, CPU)
    assert onnxruntime.InferenceSession(tmp_path / "saved.onnx", providers=CPU).get_outputs()


def test_a_fault_in_the_optimizer_leaves_the_model_as_written(network, monkeypatch):
    def faulty(model, *_):
        model.graph.node[0].op_type = "Nonsense"
        return {"a rewrite": 1}

    monkeypatch.setattr(in_session, "rewrite_for_session", faulty)
    session = ortops.InferenceSession(network, providers=CPU)
    assert not session.rewrites
    assert_like_plain(session, network)


def test_a_file_for_the_cpu_is_undone_for_cuda(network):
    model = ortops.optimize(network, "cpu")
    assert "Softmax" not in op_types(model)
    assert sessions.may_gain(sessions.Outline(model), "cuda")
    in_session.rewrite_for_session(model, "cuda")
    assert op_types(model) == op_types(ortops.optimize(network, "cuda"))
    assert op_types(model) == {"Conv": 1, "CrossMapNorm": 1, "Softmax": 1}


def test_a_file_for_cuda_gains_on_the_cpu(network):
    session = ortops.InferenceSession(ortops.optimize(network, "cuda"), providers=CPU)
    assert any("Softmax" in title for title in session.rewrites)


def test_a_file_for_the_device_is_not_searched_until_it_changes(network, monkeypatch):
    searched = []
    monkeypatch.setattr(sessions, "may_gain", lambda outline, target: searched.append(target))
    model = ortops.optimize(network, "cpu")
    ortops.InferenceSession(model, providers=CPU)
    assert searched == []
    model.graph.node.append(onnx.helper.make_node("Neg", ["y"], ["negative"]))
    ortops.InferenceSession(model, providers=CPU)
    assert searched == ["cpu"]
    assert record.KEY not in {entry.key for entry in ortops.optimize(model, "standard").metadata_props}


def test_sizes_of_one_name_may_differ_as_in_plain_onnx_runtime():
    model = parse("""(float[N,4,2,2] x, float[N] other) => (float[N,4,2,2] y, int64[1] count) {
        y = LRN<size=3>(x)  count = Shape(other) }""")
    session = ortops.InferenceSession(model, providers=CPU)
    feeds = {"x": np.ones((2, 4, 2, 2), np.float32), "other": np.ones(5, np.float32)}
    assert session.rewrites and session.run(["count"], feeds)[0].tolist() == [5]


def test_validate_rewrites_the_model_but_never_the_reference(network, monkeypatch):
    feeds = random_feeds(network, N=1)
    assert ortops.validate(network, network, feeds).verdict == "pass"
    [lrn] = [each for each in REWRITES["cpu"] if each.title == LRN]
    spoiled = type(lrn)(LRN, lrn.roots, lambda node, edit: edit.op("Neg", node.inputs[0]))
    monkeypatch.setitem(REWRITES, "cpu", (spoiled,))
    assert ortops.validate(network, network, feeds, provider="cpu").verdict == "fail"
    negated = parse(changed(NETWORK, "LRN<size=3, alpha=0.5>", "Neg"))
    negated.graph.initializer.extend(network.graph.initializer)
    assert ortops.validate(network, negated, feeds, provider="cpu").verdict == "pass"

"""Models as users keep them: with shared or linked weights, saved by ONNX Runtime, or deeply nested."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import ortops
from ortops.graph.files import load_model, save_model
from support.command import run_command
from support.graphs import parse
from support.small_detector import detector, scenes

[FEEDS] = scenes(1)
INPUTS = ("--inputs", "in.npz")
COMMANDS = [
    ("shapes", "-o", "out.onnx"),
    ("optimize", "-o", "out.onnx", *INPUTS),
    ("quantize", "-o", "out.onnx", "--no-check", *INPUTS),
    ("validate", "--against", "right.onnx", *INPUTS),
    ("bench",),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", **FEEDS)
    save_model(detector(), "right.onnx")


def results(path, optimize=True):
    return [array.tobytes() for array in ortops.InferenceSession(path, optimize=optimize).run(None, FEEDS)]


def retrained(factor):
    model = detector()
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) >= 1024:
            tensor.raw_data = (onnx.numpy_helper.to_array(tensor) * factor).tobytes()
    return model


@pytest.mark.parametrize("other", ["copy.onnx", "m.onnx.bak", "COPY.ONNX"])
def test_weights_that_another_model_uses_are_never_replaced(other):
    save_model(detector(), "m.onnx", external_weights=True)
    shutil.copy("m.onnx", other)
    before = results(other)
    for factor in (2, 3):
        save_model(retrained(factor), "m.onnx", external_weights=True)
        assert results(other) == before != results("m.onnx") == results(retrained(factor))
    assert sorted(map(str, Path().glob("*.data"))) == ["m.onnx.1.data", "m.onnx.data"]


def test_a_models_own_weights_are_replaced_with_it():
    save_model(detector(), "m.onnx", external_weights=True)
    Path("latest.onnx").symlink_to("m.onnx")
    save_model(retrained(2), "m.onnx", external_weights=True)
    assert results("latest.onnx") == results(retrained(2))
    assert list(map(str, Path().glob("*.data"))) == ["m.onnx.data"]


def test_optimize_in_place_leaves_the_weights_of_a_copy_with_shapes():
    save_model(detector(), "m.onnx", external_weights=True)
    assert run_command("shapes", "m.onnx", "-o", "shaped.onnx").status == 0
    before = Path("m.onnx.data").stat()
    assert run_command("optimize", "m.onnx", "-o", "m.onnx", *INPUTS).status == 0
    assert Path("m.onnx.data").stat().st_ino == before.st_ino and Path("m.onnx.1.data").exists()


def in_hugging_face_cache(model):
    snapshot, blobs = Path("snapshots/main/onnx"), Path("blobs")
    snapshot.mkdir(parents=True), blobs.mkdir()
    save_model(model, snapshot / "m.onnx", external_weights=True)
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../../../blobs/{number}")
    return snapshot / "m.onnx"


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_commands_read_the_hugging_face_cache(command):
    path = in_hugging_face_cache(detector())
    done = run_command(*command, path)
    assert done.status == 0, done.err
    assert results(path) == results(detector())


def test_a_fault_is_traced_in_the_hugging_face_cache():
    save_model(detector(scale=0.125), "wrong.onnx")
    plain, cached = (
        run_command("validate", path, "--against", "right.onnx", *INPUTS)
        for path in ("wrong.onnx", in_hugging_face_cache(detector(scale=0.125)))
    )
    assert cached.status == 1
    assert cached.out.replace("snapshots/main/onnx/m.onnx", "wrong.onnx") == plain.out


def test_hard_linked_weights_are_read():
    save_model(detector(), "m.onnx", external_weights=True)
    os.link("m.onnx.data", "second name")
    assert load_model("m.onnx") == detector()


@pytest.mark.parametrize("how", ["link", "location", "missing", "short"])
def test_weights_out_of_reach_are_named(how):
    Path("inner").mkdir()
    save_model(model := detector(), "inner/m.onnx", external_weights=True)
    weights = Path("inner/m.onnx.data")
    weights.rename("outside")
    if how == "link":
        weights.symlink_to("../outside")
    elif how == "location":
        for tensor in filter(lambda tensor: tensor.external_data, model.graph.initializer):
            tensor.external_data[0].value = "../outside"
        Path("inner/m.onnx").write_bytes(model.SerializeToString())
    elif how == "short":
        weights.write_bytes(b"1")
    message = {"missing": "are missing", "short": "end before"}.get(how, "outside the model's folder")
    with pytest.raises(ortops.OrtopsError, match=message):
        load_model("inner/m.onnx")


def saved_by_the_runtime(path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = path, 3
    ortops.InferenceSession(detector(), options)
    return path


@pytest.mark.parametrize("command", [each for each in COMMANDS if each[0] != "quantize"], ids=lambda c: c[0])
def test_commands_read_what_the_runtimes_optimizer_saved(command):
    done = run_command(*command, saved_by_the_runtime("m.onnx"))
    assert done.status == 0, done.err
    assert results("out.onnx" if "-o" in command else "m.onnx", optimize=False) == results(
        detector(), optimize=False
    )


def test_the_runtimes_own_format_runs_and_commands_name_it():
    expected = results(detector(), optimize=False)
    assert results(saved_by_the_runtime("m.ort")) == results(Path("m.ort").read_bytes()) == expected
    assert "ONNX Runtime's own format" in run_command("shapes", "m.ort").err


def nested_loops(depth):
    model = parse(f"(float[1] v{depth}, int64 n) => (float[] o{depth}) {{ }}")
    graph = model.graph
    for level in reversed(range(depth)):
        node = graph.node.add(op_type="Loop", input=["n", "", f"v{level + 1}"], output=[f"o{level + 1}"])
        graph = node.attribute.add(name="body", type=onnx.AttributeProto.GRAPH).g
        text = f"b (int64 i{level}, bool c{level}, float[] v{level}) => (bool d{level}, float[] o{level})"
        graph.CopyFrom(onnx.parser.parse_graph(f"{text} {{ d{level} = Identity(c{level}) }}"))
    graph.node.append(helper.make_node("Concat", ["v0", "v0"], ["o0"], axis=0))
    return model


def calls(depth, width):
    """Functions that each call the one below `width` times."""
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = [f"{header} F0 (v0) => (y) {{ y = Neg(v0) }}"]
    for level in range(1, depth):
        body = " ".join(f"v{at + 1} = local.F{level - 1}(v{at})" for at in range(width))
        functions.append(f"{header} F{level} (v0) => (v{width}) {{ {body} }}")
    return parse(
        f"(float[1] x) => (float[] y) {{ y = local.F{depth - 1}(x) }}", functions=" ".join(functions)
    )


def test_nesting_up_to_the_limit_is_followed():
    inferred = ortops.infer_shapes(nested_loops(30))
    [doubled] = ortops.InferenceSession(inferred).run(None, {"v30": np.float32([5]), "n": np.array(1)})
    assert doubled.tolist() == [5, 5]
    assert ortops.infer_shapes(calls(30, 1)).graph.output[0].type.tensor_type.shape.dim[0].dim_value == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: nested_loops(31), "more than 30 deep"),
        (lambda: nested_loops(60), "more than 30 deep"),
        (lambda: calls(2000, 1), "more than 30 deep"),
        (lambda: calls(28, 2), "more than 1,000,000 nodes"),
    ],
)
def test_nesting_past_the_limit_is_refused(model, message):
    Path("m.onnx").write_bytes(model().SerializeToString())
    for command in ("shapes", "bench"):
        done = run_command(command, "m.onnx")
        assert done.status == 2 and message in done.err
    with pytest.raises(ortops.OrtopsError, match=message):
        ortops.infer_shapes(model())

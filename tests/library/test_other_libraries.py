"""Models with someone else's custom operators."""

import numpy as np
import onnx
import pytest

from ortops.graph import outline
from ortops.runtime import session
from support.command import run_command
from support.graphs import shapes_of

MODEL = """<ir_version: 9, opset_import: ["": 18, "ai.onnx.contrib": 1]>
g (float[1,3,8,8] image) => (float[1,2,8,8] y)
<float[2,3,1,1] w = {1, 0.5, 0.2, 0.3, 0.1, 0.7}, float[1,2,8,8] theirs> {
    map = Conv(image, w)
    negative, theirs = ai.onnx.contrib.NegPos(map)
    y = LRN<size=3>(theirs)
}"""
COMMANDS = [
    ["optimize", "-o", "out.onnx", "--inputs", "inputs.npz"],
    ["quantize", "-o", "out.onnx", "--inputs", "inputs.npz"],
    ["validate", "--against", "model.onnx", "--inputs", "inputs.npz"],
    ["bench"],
]


@pytest.fixture(autouse=True)
def library(monkeypatch):
    """That of onnxruntime-extensions, which ortops is made to forget."""
    monkeypatch.setattr(outline, "_is_known", lambda domain, op_type: domain in ("", "ai.ortops"))
    monkeypatch.setattr(session, "EXTENSION_DOMAINS", ())
    return session._extensions_library()


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model := onnx.parser.parse_model(MODEL), "model.onnx")
    np.savez("inputs.npz", image=np.random.default_rng(0).random((1, 3, 8, 8), np.float32))
    return model


@pytest.mark.parametrize("command", COMMANDS, ids=lambda words: words[0])
def test_a_command_that_runs_the_model_asks_for_the_library_and_takes_it(command, model, library):
    words = [command[0], "model.onnx", *command[1:]]
    status, _, err = run_command(*words)
    assert status == 2 and "ai.onnx.contrib.NegPos (1)" in err and "--library" in err
    status, out, err = run_command(*words, "--library", library)
    assert status == 0, out + err


def test_unknown_nodes_are_named_and_keep_their_shapes(model):
    status, out, _ = run_command("optimize", "model.onnx", "-o", "out.onnx")
    assert status == 0 and "It needs another library for: ai.onnx.contrib.NegPos (1)" in out
    assert shapes_of(onnx.load("out.onnx").graph)["theirs"] == [1, 2, 8, 8]


def test_the_library_tells_the_types_that_the_model_does_not_declare(model, library):
    del model.graph.value_info[:]
    onnx.save(model, "model.onnx")
    assert run_command("shapes", "model.onnx", "-o", "out.onnx", "--library", library).status == 0
    types = {each.name: each.type.tensor_type.elem_type for each in onnx.load("out.onnx").graph.value_info}
    assert types["theirs"] == onnx.TensorProto.FLOAT


def test_a_file_that_is_no_library(model):
    status, _, err = run_command("bench", "model.onnx", "--library", "inputs.npz")
    assert status == 2 and "cannot load the library inputs.npz" in err

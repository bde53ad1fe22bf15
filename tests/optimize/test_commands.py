"""`ortops optimize` and `ortops bench`."""

import re

import numpy as np
import onnx
import pytest
from PIL import Image

import ortops
from ortops.optimizer import pipeline
from ortops.runtime import timing
from support.command import run_command
from support.rewriting import assert_equivalent, changed, op_types, parse, random_feeds

NETWORK = """(float[1,3,16,16] image) => (float[1,32,14,14] y) {
    features = Conv(image, weights)
    y = LRN<size=3, alpha=0.5>(features)
}"""


def run(*arguments):
    status, out, err = run_command(*arguments)
    return status, out + err


@pytest.fixture
def network():
    model = parse(NETWORK)
    weights = np.random.default_rng(0).standard_normal((32, 3, 3, 3), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    return model


@pytest.fixture
def folder(tmp_path, network, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing.run_times, "__defaults__", (0.001,))
    onnx.save(network, "my model.onnx")
    np.savez("inputs.npz", **random_feeds(network))
    Image.effect_noise((40, 30), 50).save("photo.PNG")
    return tmp_path


def test_optimize_says_what_it_replaced(folder):
    assert run("optimize", "my model.onnx", "-o", "fast.onnx") == (
        0,
        "   1 × LRN -> CrossMapNorm\nwrote fast.onnx\nIt needs the ortops library for: CrossMapNorm (1)\n",
    )
    assert op_types(onnx.load("fast.onnx")) == {"Conv": 1, "CrossMapNorm": 1}
    assert run("optimize", "fast.onnx", "-o", "again.onnx")[1].startswith(
        "nothing to replace\nwrote again.onnx\n"
    )
    assert (folder / "again.onnx").read_bytes() == (folder / "fast.onnx").read_bytes()


def test_optimize_validates_and_times(folder):
    status, text = run("optimize", "my model.onnx", "--inputs", "inputs.npz", "photo.PNG", "-o", "fast.onnx")
    assert status == 0
    assert "agree on 2 inputs" in text and ".ortops-" not in text
    assert re.search(r"took [\d.]+ ms and now takes [\d.]+ ms", text)
    assert (folder / "fast.onnx").exists()


def test_optimize_writes_nothing_if_the_models_disagree(folder, network, monkeypatch):
    def faulty(model, options):
        model.graph.node[1].attribute[1].f *= 2
        return model, {}

    monkeypatch.setattr(pipeline, "optimize_and_count", faulty)
    (folder / "fast.onnx").write_text("earlier work")
    before = sorted(folder.iterdir())
    status, text = run("optimize", "my model.onnx", "-o", "fast.onnx", "--inputs", "inputs.npz")
    assert (status, "FAIL" in text, "nothing was written" in text) == (1, True, True)
    assert sorted(folder.iterdir()) == before
    assert (folder / "fast.onnx").read_text() == "earlier work"


@pytest.mark.parametrize("target", ["elsewhere/fast.onnx", "fast.onnx", "split.onnx"])
def test_external_weights_stay_external(folder, network, target):
    (folder / "elsewhere").mkdir()
    onnx.save(
        onnx.load("my model.onnx"), "split.onnx", save_as_external_data=True, location="split.onnx.data"
    )
    assert run("optimize", "split.onnx", "-o", target, "--inputs", "inputs.npz")[0] == 0
    assert (folder / f"{target}.data").stat().st_size == 32 * 27 * 4
    assert_equivalent(network, onnx.load(target))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["optimize", "missing.onnx", "-o", "out.onnx"], "cannot read missing.onnx"),
        (["optimize", "photo.PNG", "-o", "out.onnx"], "cannot read photo.PNG"),
        (["optimize", "my model.onnx", "-o", "no/out.onnx"], "does not exist"),
        (["optimize", "my model.onnx", "-o", "out.onnx", "--inputs", "missing.npz"], "does not exist"),
        (["bench", "inputs.npz"], "cannot read inputs.npz"),
    ],
)
def test_bad_input(folder, arguments, message):
    status, text = run(*arguments)
    assert (status, message in text) == (2, True)
    assert not (folder / "out.onnx").exists()


@pytest.mark.parametrize("inputs", [[], ["--inputs", "photo.PNG"]])
def test_bench_lists_each_type_of_operator(folder, network, inputs):
    onnx.save(ortops.optimize(network), "fast.onnx")
    status, text = run("bench", "fast.onnx", "--threads", 1, *inputs)
    rows = {row[0]: row[1:] for row in map(str.split, text.splitlines()[1:-1])}
    assert (status, rows["CrossMapNorm"][0], rows["NhwcConv2d"][0]) == (0, "1", "1")
    assert sum(float(share[:-1]) for *_, share in rows.values()) == pytest.approx(100, abs=0.3)
    assert ("random data" in text) == (not inputs)


@pytest.mark.parametrize("command", ["shapes", "optimize"])
def test_a_damaged_constant_is_named(tmp_path, command):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        g (float[6] x) => (float[2, 3] y) <int64[2] sizes = {2, 3}> { y = Reshape(x, sizes) }""")
    model.graph.initializer[0].raw_data = b"cut short"
    onnx.save(model, tmp_path / "model.onnx")
    status, _, message = run_command(command, tmp_path / "model.onnx", "-o", tmp_path / "out.onnx")
    assert status == 2
    assert message.startswith("error: the constant 'sizes' is damaged")
    assert not (tmp_path / "out.onnx").exists()


def test_bench_asks_for_inputs_that_it_cannot_make_up(folder):
    text = "(float[N,5] x) => (float[N,5] y) { y = Neg(x) }"
    onnx.save(parse(text), "free batch.onnx")
    onnx.save(parse(changed(text, "5", "M")), "free sizes.onnx")
    assert run("bench", "free batch.onnx")[0] == 0
    assert run("bench", "free sizes.onnx") == (2, "error: the input 'x' has no fixed size: give --inputs\n")


def test_the_time_of_a_branch_counts_once():
    def node(op, start, length):
        return {"name": "n_kernel_time", "ts": start, "dur": length, "args": {"op_name": op}}

    events = [
        node("Conv", 0, 10),
        node("Conv", 14, 3),
        node("If", 12, 6),
        node("Loop", 11, 9),
        {"name": "model_run"},
    ]
    [profile] = timing._profiles(events)
    assert profile.seconds == pytest.approx({"Conv": 13e-6, "If": 3e-6, "Loop": 3e-6})
    assert profile.calls == {"Conv": 2, "If": 1, "Loop": 1}

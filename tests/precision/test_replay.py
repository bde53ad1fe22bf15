"""CUDA sessions, with the CPU playing the provider. tests/cuda/test_replay.py has the cases for a card."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import ortops
from ortops.errors import OrtopsError
from ortops.inputs import read_inputs
from ortops.models import rfcn, yolo
from ortops.models.digits.evaluation import write_scenes
from ortops.runtime import cuda, replay
from ortops.runtime.replay.splitting import split
from ortops.runtime.source import runtime_release
from support.calls import assert_same
from support.graphs import parse
from support.replay import CPU, FakeCuda, OnTheCard, detector, picture
from support.rewriting import op_types

pytestmark = pytest.mark.skipif(runtime_release() < replay.FIRST_RELEASE, reason="too old to replay")


@pytest.fixture
def fake(monkeypatch):
    return FakeCuda(monkeypatch)


def one_thread():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return options


@pytest.fixture
def plain(fake):
    return ortops.InferenceSession(detector(), one_thread(), [CPU], optimize=False)


def opened(model=None, **keywords):
    return ortops.InferenceSession(model or detector(), one_thread(), **keywords)


def assert_right(session, plain, inputs):
    """Compares after the last run, so that no result may share memory with a later one."""
    results = [session.run(None, feeds) for feeds in inputs]
    for got, feeds in zip(results, inputs, strict=True):
        assert_same(got, plain.run(None, feeds), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("keywords", "settings"),
    [
        ({}, {"use_tf32": 0}),
        ({"providers": [cuda.PROVIDER]}, {"use_tf32": 0}),
        ({"providers": [cuda.PROVIDER], "precision": "tf32"}, {"use_tf32": 1}),
        ({"precision": "float16"}, {"use_tf32": 0}),
        ({"providers": [(cuda.PROVIDER, {"use_tf32": "1", "device_id": 0})]}, {"use_tf32": "1"}),
        (
            {"providers": [cuda.PROVIDER], "provider_options": [{"device_id": 1}]},
            {"use_tf32": 0, "device_id": 1},
        ),
    ],
)
def test_precision_alone_decides_tf32(fake, keywords, settings):
    opened(**keywords)
    assert {
        name: value for name, value in fake.settings[-1].items() if name in ("use_tf32", "device_id")
    } == settings


def test_a_file_remembers_tf32_and_the_caller_may_overrule_it(fake):
    model = ortops.optimize(detector(), precision="tf32")
    opened(model).set_providers([cuda.PROVIDER])
    opened(model, precision="float32")
    opened(ortops.optimize(model))
    assert [each["use_tf32"] for each in fake.settings] == [1, 1, 0, 0]


@pytest.mark.parametrize("precision", [None, "float32", "tf32"])
def test_validate_names_the_provider_without_tf32(fake, precision):
    ortops.validate(detector(), "cpu", [picture(0)], provider="cuda", precision=precision)
    assert {each["use_tf32"] for each in fake.settings} == {int(precision == "tf32")}


def test_each_recurring_shape_gets_a_graph(fake, plain):
    session = opened()
    assert_right(
        session, plain, [picture(seed, side) for seed in range(6) for side in (8, 9)] + [picture(0, 5)]
    )
    assert (session.replay.refusal, fake.captures, session.replay.count) == (None, 2, 6)
    assert_same(session.run(["sizes", "x8"], picture(9)), plain.run(["sizes", "x8"], picture(9)), 1e-4, 1e-4)
    strided = {"x0": picture(9)["x0"].transpose(0, 1, 3, 2)}
    assert_right(session, plain, [strided])
    assert fake.replays == 8


def test_threads_share_the_graphs(fake, plain):
    session, inputs = opened(), [picture(seed, 6 + seed % 3) for seed in range(90)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda feeds: session.run(None, feeds), inputs))
    assert (session.replay.refusal, fake.captures) == (None, 3)
    assert session.replay.count == fake.replays > 45
    for got, feeds in zip(results, inputs, strict=True):
        assert_same(got, plain.run(None, feeds), 1e-4, 1e-4)


@pytest.mark.parametrize(("cuda_graph", "captures"), [(None, 0), (True, 1)])
def test_no_capture_unasked_while_torch_may_work_in_another_thread(
    fake, plain, monkeypatch, cuda_graph, captures
):
    monkeypatch.setitem(sys.modules, "torch.cuda", SimpleNamespace(is_initialized=lambda: True))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(assert_right, opened(cuda_graph=cuda_graph), plain, [picture(0)] * 4).result()
    assert fake.captures == captures


def test_only_an_idle_graph_gives_way_and_its_thread_ends(fake, plain, monkeypatch):
    monkeypatch.setattr(replay, "MOST_GRAPHS", 1)
    monkeypatch.setattr(replay, "IDLE_RUNS", 10)
    session, before = opened(), set(threading.enumerate())
    assert_right(session, plain, [picture(seed, side) for seed in range(8) for side in (8, 9)])
    [thread] = set(threading.enumerate()) - before
    assert fake.captures == 1
    assert_right(session, plain, [picture(seed, 9) for seed in range(12)])
    assert (session.replay.refusal, fake.captures) == (None, 2)
    gc.collect()
    thread.join(10)
    assert not thread.is_alive()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("refused", "cannot use the graph capture"),
        ("capture fails", "not permitted"),
        ("replay fails", "illegal memory"),
        ("frozen", "other values"),
    ],
)
def test_plain_runs_take_over(fake, plain, fault, reason, capfd):
    session, fake.fault = opened(), fault
    assert_right(session, plain, [picture(seed) for seed in range(7)])
    assert reason in session.replay.refusal
    assert session.replay.count == 0
    assert capfd.readouterr() == ("", "")


def test_bad_input_is_refused_as_ever_and_the_graph_stays(fake, plain):
    session = opened()
    assert_right(session, plain, [picture(seed) for seed in range(4)])
    for names, feeds, message in [
        (["none"], picture(0), "Invalid output name"),
        (None, {}, "missing"),
        (None, {"x0": picture(0)["x0"].astype(np.int32)}, "data type"),
        (None, {"x0": picture(0)["x0"].reshape(1, 8, 4, 8)}, "dimensions"),
    ]:
        with pytest.raises(Exception, match=message):
            session.run(names, feeds)
    assert_right(session, plain, [picture(5)])
    assert (session.replay.refusal, session.replay.count) == (None, 2)


def test_tensors_on_the_card_give_results_that_stay_there(fake, plain):
    session, inputs = opened(), [picture(seed) for seed in range(6)]
    results = [session.run(None, {"x0": OnTheCard(feeds["x0"])}) for feeds in inputs]
    assert session.replay.count == 3
    for got, feeds in zip(results, inputs, strict=True):
        assert all(isinstance(each, onnxruntime.OrtValue) for each in got)
        assert_same([each.numpy() for each in got], plain.run(None, feeds), 1e-4, 1e-4)
    with pytest.raises(OrtopsError, match="'x0' is on GPU 1, and the session on GPU 0"):
        session.run(None, {"x0": OnTheCard(picture(0)["x0"], 1)})


def test_a_capture_does_not_read_the_file_again(fake, plain, tmp_path):
    onnx.save(
        detector(), tmp_path / "model.onnx", save_as_external_data=True, location="w", size_threshold=500
    )
    session = opened(tmp_path / "model.onnx")
    for file in tmp_path.iterdir():
        file.unlink()
    assert_right(session, plain, [picture(seed) for seed in range(4)])
    assert session.replay.count == 1


@pytest.mark.parametrize(
    "keywords",
    [
        {"cuda_graph": False},
        {"optimize": False},
        {"providers": [(cuda.PROVIDER, {"user_compute_stream": "1"})]},
        {"providers": [CPU, cuda.PROVIDER]},
    ],
    ids=str,
)
def test_sessions_that_do_not_replay(fake, keywords):
    assert opened(**keywords).replay is None


@pytest.mark.parametrize(
    ("nodes", "tail"),
    [
        ("s = Shape(a) y = Reshape(a, s)", {}),
        ("s = Cast<to=7>(a) y = Expand(a, s)", {"Expand": 1}),
        ("i = NonZero(a) s = Shape(i) y = Expand(a, s)", {"NonZero": 1, "Shape": 1, "Expand": 1}),
        ("r = RandomUniform<shape=[2]>() y = Add(a, r)", {"RandomUniform": 1, "Add": 1}),
        ("y = ai.ortops.GumbelSoftmax(a)", {"GumbelSoftmax": 1}),
        ("y = ai.ortops.GumbelSoftmax(a, x)", {}),
        (
            """m = ReduceMax<keepdims=0>(a) c = Cast<to=9>(m)
            y = If(c) <then_branch = t () => (float[2] p) {p = Neg(a)},
                       else_branch = e () => (float[2] q) {q = Abs(x)}>""",
            {"If": 1, "Neg": 1, "Abs": 1},
        ),
    ],
)
def test_the_tail_has_what_needs_the_host(nodes, tail):
    parts = split(ortops.infer_shapes(parse(f"(float[2] x) => (float[] y) {{ a = Relu(x) {nodes} }}")))
    assert (op_types(parts.tail) if parts.tail else {}) == tail
    assert op_types(parts.head)["Relu"] == 1


@pytest.mark.parametrize("name", ["yolo", "rfcn"])
def test_the_trained_detectors_are_replayed_up_to_a_wait(fake, name, tmp_path):
    model = rfcn.build() if name == "rfcn" else yolo.build(nms=True)
    session, reference = opened(model), opened(model, providers=[CPU], optimize=False)
    assert_right(session, reference, list(read_inputs(model, write_scenes(tmp_path, 5)[0])))
    assert (session.replay.refusal, session.replay.count) == (None, 2)

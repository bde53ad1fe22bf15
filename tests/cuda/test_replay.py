"""Sessions that replay CUDA graphs by themselves. Only ONNX Runtime's own provider can show that."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import ortops
from ortops.runtime import replay
from ortops.runtime.source import runtime_release
from support import cuda
from support.calls import assert_same
from support.replay import CPU, detector, picture

pytestmark = pytest.mark.skipif(
    not cuda.REAL_PROVIDER or runtime_release() < replay.FIRST_RELEASE, reason="needs a recent CUDA provider"
)


def assert_right(results, inputs, tolerance):
    """Rounding may move a score past the threshold, so `rows` is held to the session's own map."""
    reference = ortops.InferenceSession(detector(), providers=[CPU], optimize=False)
    for (rows, *others), feeds in zip(results, inputs, strict=True):
        assert_same(others, reference.run(None, feeds)[1:], tolerance, tolerance)
        assert_same([rows], [others[0].ravel()[: (others[0] > 0).sum()]], 0, 0)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("tf32", 0.02), ("float16", 0.02)])
@pytest.mark.parametrize("threads", [1, 8])
def test_several_shapes_from_several_threads(backend, precision, tolerance, threads, capfd):
    session = ortops.InferenceSession(
        detector(), providers=[cuda.PROVIDER], precision=precision, cuda_graph=True
    )
    inputs = [picture(seed, 16 << seed % 3) for seed in range(120)]
    with ThreadPoolExecutor(threads) as pool:
        results = list(pool.map(lambda feeds: session.run(None, feeds), inputs))
    assert session.replay.refusal is None
    assert session.replay.count > 60
    assert "No registered plugin" not in capfd.readouterr().err
    assert_right(results, inputs, tolerance)


def test_a_graph_gives_way(backend, monkeypatch):
    monkeypatch.setattr(replay, "IDLE_RUNS", 10)
    session = ortops.InferenceSession(detector(), cuda_graph=True)
    inputs = [picture(seed, 8 + seed // 6) for seed in range(60)]
    assert_right([session.run(None, feeds) for feeds in inputs], inputs, 1e-4)
    assert (session.replay.refusal, session.replay.count) == (None, 30)


def test_a_failed_capture_leaves_the_card_usable(backend, monkeypatch):
    """GumbelSoftmax refuses to be captured, which the session is kept from knowing."""
    monkeypatch.setattr(replay.splitting, "_can_be_captured", lambda operator: True)
    model = detector()
    model.graph.node.extend(ortops.ops.GumbelSoftmax(x="x8", y="noisy").nodes())
    model.graph.output.add(name="noisy")
    session, inputs = (
        ortops.InferenceSession(ortops.infer_shapes(model), cuda_graph=True),
        [picture(seed) for seed in range(6)],
    )
    assert_right([session.run(None, feeds)[:3] for feeds in inputs], inputs, 1e-4)
    assert session.replay.refusal


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_torch_tensors_that_are_still_being_computed(backend, cuda_graph):
    torch = pytest.importorskip("torch")
    session, results = ortops.InferenceSession(detector(), cuda_graph=cuda_graph), []
    inputs = [picture(seed) for seed in range(8)]
    with torch.cuda.stream(torch.cuda.Stream()):
        for feeds in inputs:
            x = torch.from_numpy(feeds["x0"] / 2).cuda()
            torch.cuda._sleep(10**7)
            results.append([torch.from_dlpack(each) for each in session.run(None, {"x0": x.mul_(2)})])
    assert all(each.is_cuda for result in results for each in result)
    assert_right([[each.cpu().numpy() for each in result] for result in results], inputs, 1e-4)
    assert not cuda_graph or session.replay.count == 5

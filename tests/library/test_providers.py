"""Which device a session chooses, and what it says when CUDA is not usable."""

import numpy as np
import onnxruntime
import pytest

import ortops
from ortops.errors import OrtopsError
from ortops.runtime import cuda
from support.calls import call
from support.command import run_command

EXAMPLE = call("RoiPool", x=np.float32([[[[1, 4], [3, 2]]]]), rois=np.float32([[0, 0, 1, 1]]))
CPU = "CPUExecutionProvider"

without_cuda = pytest.mark.skipif("not cuda.problem()", reason="CUDA is usable here")
with_gpu_package = pytest.mark.skipif(
    cuda.PROVIDER not in onnxruntime.get_available_providers(), reason="needs onnxruntime-gpu"
)


def test_default_is_cuda_where_usable():
    session = ortops.InferenceSession(EXAMPLE.model())
    assert session.get_providers()[0] == (CPU if cuda.problem() else cuda.PROVIDER)
    assert session.run(None, EXAMPLE.feeds)[0].item() == 4


@without_cuda
@pytest.mark.parametrize("providers", [[cuda.PROVIDER], [(cuda.PROVIDER, {"device_id": "0"}), CPU]])
def test_asking_for_cuda_gives_the_doctors_reason(providers):
    with pytest.raises(OrtopsError) as raised:
        ortops.InferenceSession(EXAMPLE.model(), providers=providers)
    assert str(raised.value) == f"CUDA is not usable: {cuda.problem()}"
    report = run_command("doctor").out
    assert f"not usable: {cuda.problem()}" in report
    assert (cuda.build() or "not built") in report


def test_the_device_asked_for_is_the_one_checked(monkeypatch):
    monkeypatch.setattr(cuda, "problem", lambda device_id=0: f"no GPU {device_id}")
    with pytest.raises(OrtopsError, match="no GPU 3"):
        ortops.InferenceSession(EXAMPLE.model(), None, [CPU, cuda.PROVIDER], [{}, {"device_id": 3}])


@with_gpu_package
def test_a_provider_that_does_not_load_is_no_silent_fallback(monkeypatch):
    reason = cuda._provider_problem(0)
    if reason is None:
        pytest.skip("the provider loads here")
    assert reason.startswith("onnxruntime cannot start its CUDA provider: ")
    monkeypatch.setattr(cuda, "problem", lambda device_id=0: None)
    with pytest.raises(Exception, match="CUDA"):
        ortops.InferenceSession(EXAMPLE.model())

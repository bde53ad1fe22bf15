import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from ortops import ops
from ortops.runtime import library
from support import cuda
from support.calls import Backend

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=2000)
settings.load_profile("quick")


@pytest.fixture(scope="session", params=["cuda"] if cuda.BUILD else ["baseline", "avx2", "avx512"])
def backend(request):
    """Each instruction set that this build and this processor have, or CUDA under tests/cuda/check.py."""
    if request.param == "cuda":
        return cuda.CudaBackend()
    with mock.patch.dict(os.environ, ORTOPS_INSTRUCTION_SET=request.param):
        if library.instruction_set() != request.param:
            pytest.skip(f"{request.param} is not available here")
    return Backend(request.param)


def pytest_collection_modifyitems(items):
    if cuda.BUILD:
        items[:] = [item for item in items if "backend" in item.fixturenames and _has_a_cuda_kernel(item)]


def _has_a_cuda_kernel(item):
    operator = ops.OPERATORS.get(str(item.callspec.params.get("op")))
    return not item.get_closest_marker("cpu_only") and (operator is None or "cuda" in operator.devices)

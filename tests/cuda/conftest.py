import pytest

from support import cuda

# Only check.py can run these. It is a step of its own in CI.
collect_ignore_glob = [] if cuda.BUILD else ["test_*.py"]


@pytest.fixture(autouse=True)
def _on_cuda(backend):
    """Under check.py, only tests that take `backend` are kept."""

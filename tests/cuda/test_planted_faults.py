"""Emulation can fail: faults put into a real kernel on purpose are caught."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import cuda

pytestmark = pytest.mark.skipif(not cuda.CudaBackend.emulated, reason="this tests the emulation")

ROOT = Path(__file__).parents[2]
SCRIPT = """
import numpy as np
from support.calls import call
from support.cuda import CudaBackend
x = np.arange(32, dtype="f").reshape(1, 2, 4, 4)
CudaBackend().check(call("RoiPool", x=x, rois=np.float32([[0, 0, 3, 3]]), pooled_height=7, pooled_width=7))
"""


def errors_with(right, wrong):
    """What a test of RoiPool prints when its kernel has `wrong` in place of `right`."""
    planted = Path(cuda.BUILD, "planted")
    (planted / "ops/roi/cuda").mkdir(parents=True, exist_ok=True)
    sources = {
        name: (ROOT / "csrc" / name).read_text()
        for name in ("ops/roi/cuda/roi_pool.cu", "ops/roi/cuda/tiles.h")
    }
    assert sum(source.count(right) for source in sources.values()) == 1
    for name, source in sources.items():
        (planted / name).write_text(source.replace(right, wrong))
    build = ["cmake", "--build", cuda.BUILD, "--target", "planted"]
    subprocess.run(build, env=os.environ | {"LD_PRELOAD": ""}, check=True, stdout=subprocess.DEVNULL)
    shutil.copy(Path(cuda.BUILD, "libstand_in.so"), planted)
    environment = os.environ | {"ORTOPS_TEST_CUDA": str(planted)}
    return subprocess.run([sys.executable, "-P", "-c", SCRIPT], env=environment, capture_output=True).stderr


# One test, because both builds use the same folder.
def test_an_off_by_one_index_and_a_missing_barrier_are_caught():
    overrun = errors_with("column < bin.columns.end", "column <= bin.columns.end")
    assert b"AddressSanitizer: heap-buffer-overflow" in overrun
    assert b"Not equal to tolerance" in errors_with("  }\n  __syncthreads();\n}", "  }\n}")

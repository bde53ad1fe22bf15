"""Emulation can fail: faults put into a real kernel on purpose are caught."""

import os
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


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        ("column < bin.columns.end", "column <= bin.columns.end", "AddressSanitizer: heap-buffer-overflow"),
        ("  }\n  __syncthreads();\n}", "  }\n}", "Not equal to tolerance"),
    ],
    ids=["off-by-one index", "missing barrier"],
)
def test_fault_is_caught(right, wrong, report):
    planted = Path(cuda.BUILD, "planted")
    (planted / "ops/roi").mkdir(parents=True, exist_ok=True)
    sources = {
        name: (ROOT / "csrc" / name).read_text() for name in ("ops/roi/max.cu", "ops/roi/cuda_tiles.h")
    }
    assert sum(source.count(right) for source in sources.values()) == 1
    for name, source in sources.items():
        (planted / name).write_text(source.replace(right, wrong))
    build = ["cmake", "--build", cuda.BUILD, "--target", "planted"]
    subprocess.run(build, env=os.environ | {"LD_PRELOAD": ""}, check=True, stdout=subprocess.DEVNULL)
    (planted / "libstand_in.so").write_bytes(Path(cuda.BUILD, "libstand_in.so").read_bytes())

    environment = os.environ | {"ORTOPS_TEST_CUDA": str(planted)}
    result = subprocess.run(
        [sys.executable, "-P", "-c", SCRIPT], env=environment, capture_output=True, text=True
    )
    assert result.returncode != 0
    assert report in result.stderr

"""The C++ program of the docs, linked to the ONNX Runtime that Python uses."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ortops
from support.calls import call

ROOT = Path(__file__).parents[2]


def test_cpp_program(tmp_path):
    pytest.importorskip("rattler")
    prefix, program, model = tmp_path / "ort", tmp_path / "pool", tmp_path / "pool.onnx"
    subprocess.run([sys.executable, ROOT / "cmake/fetch_headers.py", prefix], check=True)
    runtime = tmp_path / "libonnxruntime.so.1"
    runtime.symlink_to(next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")))
    flags = [f"-I{prefix}/include/onnxruntime/core/session", runtime, f"-Wl,-rpath,{tmp_path}"]
    subprocess.run(["c++", "-std=c++17", ROOT / "docs/pool.cc", *flags, "-o", program], check=True)
    pool = call("RoiPool", x=np.float32(0), rois=np.float32(0), pooled_height=2, pooled_width=2)
    model.write_bytes(pool.model().SerializeToString())
    printed = subprocess.check_output([program, ortops.get_library_path(), model], text=True)
    assert printed.split() == ["5", "7", "13", "15"]

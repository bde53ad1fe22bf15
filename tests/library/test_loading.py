"""Loading the library into ONNX Runtime, and living there."""

import ctypes
import gc
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import onnxruntime_extensions
import pytest

import ortops
from support.calls import Backend, call

G = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
POOL = call("RoiPool", x=G, rois=np.float32([[0, 0, 2, 2]]))


def plain_session(*libraries):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for library in libraries:
        options.register_custom_ops_library(library)
    return onnxruntime.InferenceSession(POOL.model().SerializeToString(), options, ["CPUExecutionProvider"])


def pooled(session):
    return session.run(None, POOL.feeds)[0].item()


def python(code, *arguments):
    command = [sys.executable, "-P", "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_registering_twice_has_no_effect():
    assert pooled(plain_session(ortops.get_library_path(), ortops.get_library_path())) == 10


def test_beside_onnxruntime_extensions():
    assert pooled(plain_session(onnxruntime_extensions.get_library_path(), ortops.get_library_path())) == 10


def test_first_registrations_race_and_sessions_outlive_everything(tmp_path):
    (tmp_path / "model.onnx").write_bytes(POOL.model().SerializeToString())
    output = python(
        """
        import gc, sys
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, onnxruntime, ortops

        def load(_):
            options = onnxruntime.SessionOptions()
            options.register_custom_ops_library(ortops.get_library_path())
            return onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])

        feeds = {"x": np.arange(16, dtype="f").reshape(1, 1, 4, 4), "rois": np.float32([[0, 0, 2, 2]])}
        for _ in range(2):
            sessions = None
            gc.collect()
            with ThreadPoolExecutor(8) as pool:
                sessions = list(pool.map(load, range(8)))
            print(*(session.run(None, feeds)[0].item() for session in sessions))
        """,
        tmp_path / "model.onnx",
    )
    assert output.split() == ["10.0"] * 16


def test_old_runtime_is_told_both_versions():
    messages = []
    create_status = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p)(
        lambda _, message: messages.append(message.decode()) or 1
    )
    api = (ctypes.c_void_p * 1)(ctypes.cast(create_status, ctypes.c_void_p))  # CreateStatus comes first.
    version = ctypes.create_string_buffer(b"1.17.3")
    entries = (
        ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint32)(
            lambda wanted: ctypes.addressof(api) * (wanted <= 17)
        ),
        ctypes.CFUNCTYPE(ctypes.c_void_p)(lambda: ctypes.addressof(version)),
    )
    base = (ctypes.c_void_p * 2)(*(ctypes.cast(entry, ctypes.c_void_p) for entry in entries))
    assert ctypes.CDLL(ortops.get_library_path()).RegisterCustomOps(None, base) == 1
    assert messages == ["ortops needs ONNX Runtime 1.18 or later, and found 1.17.3"]


def test_newer_domain_version_is_refused():
    model = POOL.model()
    model.opset_import[1].version = ortops.ops.VERSION + 1
    with pytest.raises(ortops.OrtopsError, match=r"version \d+; upgrade ortops"):
        ortops.InferenceSession(model)


def test_library_links_no_runtime_and_exports_only_entry_points():
    def tool(*command):
        return subprocess.run(
            [*command, ortops.get_library_path()], capture_output=True, text=True, check=True
        ).stdout

    exported = [line.split()[-1] for line in tool("nm", "-D", "--defined-only").splitlines()]
    assert [name for name in exported if not name.startswith("Ortops")] == ["RegisterCustomOps"]
    needed = [line for line in tool("readelf", "-d").splitlines() if "NEEDED" in line]
    assert not [line for line in needed for word in ("onnx", "python", "cuda", "hwy") if word in line]


def test_import_and_help_load_nothing_heavy():
    loaded = python("import sys, ortops, ortops.cli; print(*sys.modules)").split()
    assert not {"numpy", "onnx", "onnxruntime", "torch", "paddle"} & set(loaded)


def test_import_turns_telemetry_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert python("import os, ortops; print(os.environ['ORT_DISABLE_TELEMETRY'])").strip() == "1"


def test_eight_threads_share_a_session():
    session = Backend().session(POOL.model(), threads=2)

    def run(shift):
        x = np.tile(G + shift, (1, 64, 8, 8))
        rois = np.tile(POOL.inputs["rois"], (300, 1))
        return all((session.run(None, {"x": x, "rois": rois})[0] == 10 + shift).all() for _ in range(50))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(run, range(8)))


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("sessions", "runs"), [(1000, 1), (1, 100_000)])
def test_memory_stays_flat(sessions, runs):
    def work(sessions, runs):
        for _ in range(sessions):
            session = plain_session(ortops.get_library_path())
            assert all(pooled(session) == 10 for _ in range(runs))

    work(20, 100)
    before = resident_megabytes()
    work(sessions, runs)
    assert resident_megabytes() - before < 2

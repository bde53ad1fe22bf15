"""A write that fails leaves the folder as it was."""

import resource
import signal
import subprocess
import sys

import onnx
import pytest

from ortops.graph.files import load_model, replacing, save_model
from support.small_detector import detector


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("external_weights", [False, True])
def test_saved_model_reads_back(tmp_path, external_weights):
    save_model(detector(), tmp_path / "a model.onnx", external_weights=external_weights)
    loaded = load_model(tmp_path / "a model.onnx")
    for tensor in loaded.graph.initializer:
        tensor.ClearField("data_location")
    assert loaded == detector()


@pytest.mark.parametrize("command", ["optimize", "shapes"])
def test_full_disk_harms_not_even_the_input(tmp_path, command):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    onnx.save(detector(), tmp_path / "model.onnx")
    before = contents(tmp_path)
    program = [sys.executable, "-B", "-c", "from ortops.cli import main; main()"]
    done = subprocess.run(
        [*program, command, "model.onnx", "-o", "model.onnx"],
        cwd=tmp_path,
        preexec_fn=fill_disk,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.startswith("error: ")) == (2, True)
    assert contents(tmp_path) == before


def test_ctrl_c_keeps_the_earlier_file(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "model.onnx") as draft:
        draft.write_bytes(b"half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"model.onnx": b"earlier"}

"""ortops never replaces the user's ONNX Runtime, and says what is wrong with it."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.command import run_command


def test_no_runtime_is_installed_unasked():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    names = {Requirement(each).name for each in project["dependencies"]}
    assert {name for name in names if name.startswith("onnxruntime")} == {"onnxruntime-extensions"}


@pytest.mark.parametrize("use", ["ortops.InferenceSession", "sys.argv[1:] = ['doctor']; ortops.cli.main()"])
def test_a_missing_runtime_is_named(use):
    code = f"import sys; sys.modules['onnxruntime'] = None; import ortops.cli; {use}"
    result = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert result.returncode and "pip install onnxruntime" in result.stderr


def test_the_doctor_names_a_clash(tmp_path, monkeypatch):
    assert "clash" not in run_command("doctor").out
    record = tmp_path / "onnxruntime_openvino-1.24.1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: onnxruntime-openvino\nVersion: 1.24.1\n")
    (record / "top_level.txt").write_text("onnxruntime\n")
    monkeypatch.syspath_prepend(tmp_path)
    clash = run_command("doctor").out.splitlines()[-1]
    assert clash.startswith("clash") and "onnxruntime-openvino" in clash

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import ortops
from ortops.validation.cluster import _Worker
from support.command import run_command

ray = pytest.importorskip("ray")

# In a process of its own, because Ray reads its settings on import and leaves threads behind.
WITH_A_LOCAL_CLUSTER = """
import os, subprocess, sys, ray

resources = {"num_cpus": 2, "num_gpus": 0, "object_store_memory": 10**8}
ray.init("local", include_dashboard=False, _temp_dir=os.environ["HOME"], **resources)
assert ray.util.get_node_ip_address() == "127.0.0.1"
os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
subprocess.run([sys.executable, "-c", "import ortops.cli; ortops.cli.main()", *sys.argv[1:]], cwd="my photos")
"""


def test_ray_gives_the_same_report(workplace, monkeypatch):
    command = ["validate", "../wrong.onnx", "--against", "../right.onnx"]
    command += ["--inputs", ".", "--json", "--report"]
    # Not under tmp_path, which is too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks the cloud providers' metadata addresses where it runs, statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        on_ray = subprocess.check_output(
            [sys.executable, "-c", WITH_A_LOCAL_CLUSTER, *command, "../ray.html", "--ray-workers", "50"],
            env=os.environ | settings,
            text=True,
            timeout=300,
        )

    monkeypatch.chdir("my photos")
    here = run_command(*command, "../here.html")
    assert here.status == 1 and on_ray == here.out
    assert (workplace / "ray.html").read_bytes() == (workplace / "here.html").read_bytes()


def test_a_worker_sends_bad_input_back_as_a_result(monkeypatch):
    def comparison(index, source):
        raise ortops.OrtopsError(f"cannot read {source}")

    monkeypatch.setattr("ortops.validation.onnx_model.OnnxModel.threads", 0)
    row = _Worker(comparison, Path("/photos"))({"task": ray.cloudpickle.dumps((0, Path("a.jpg")))})
    assert str(ray.cloudpickle.loads(row["result"])) == "cannot read /photos/a.jpg"

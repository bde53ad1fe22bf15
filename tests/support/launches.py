"""Counts what decides a model's time on a GPU, without one: launches, waits and nodes without a CUDA kernel.

ONNX Runtime's own CUDA provider loads the model, on a driver that runs nothing, and saves the graph that it
would run. That needs onnxruntime-gpu, nvcc, and a build of our library with CUDA.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnxruntime

import ortops
from ortops.graph.protos import all_nodes
from ortops.optimizer.clues import SUPPRESSIONS
from ortops.optimizer.options import Precision
from ortops.runtime.layout import use_channels_last_kernels
from ortops.runtime.replay.splitting import split

_PROVIDER_FILE = Path(onnxruntime.__file__).parent / "capi/libonnxruntime_providers_cuda.so"
_LOADING = """
import sys, onnxruntime
model, saved, library = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.optimized_model_filepath, options.intra_op_num_threads, options.log_severity_level = saved, 1, 0
options.register_custom_ops_library(library)
onnxruntime.set_default_logger_severity(0)
session = onnxruntime.InferenceSession(model, options, ["CUDAExecutionProvider"], enable_fallback=False)
assert "CUDAExecutionProvider" in session.get_providers()
"""
_DESCRIPTORS = ("Tensor", "Filter", "Convolution", "Pooling", "LRN")
_LAUNCH_NOTHING = (
    *("Constant", "Flatten", "Identity", "If", "Loop", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze"),
    *("MemcpyFromHost", "MemcpyToHost"),
)
# The host needs a number from these before it can go on.
_WAITING = ("MemcpyToHost", "NonZero", "Compress", *SUPPRESSIONS)


@dataclass(frozen=True)
class Costs:
    """Nodes by their kind. The body of a loop counts once, and both branches count."""

    launches: Counter[str]
    """A node counts once, and the bias of a convolution or a Gemm once more. Some kernels launch several."""
    waits: Counter[str]
    without_kernel: Counter[str]
    uploads: int
    """Copies of sizes and the like from the host. They do not wait, but a CUDA graph cannot hold them."""


def build_idle_driver(folder: Path) -> None:
    """One library under the name of each that the provider needs."""
    imports = subprocess.check_output(["nm", "-D", "-u", _PROVIDER_FILE], text=True)
    dynamic = subprocess.check_output(["readelf", "-d", _PROVIDER_FILE], text=True)
    names = set(re.findall(r" (_*cu\w+)", imports)) | {"cudnnCreate", "cudnnDestroy", "cudnnSetStream"}
    names |= {f"cudnn{verb}{kind}Descriptor" for verb in ("Create", "Destroy") for kind in _DESCRIPTORS}
    others, library = folder / "others.c", folder / "libidle.so"
    others.write_text("".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names))
    sources = Path(__file__).parents[1] / "cuda/idle_driver.cc", others
    subprocess.run(
        ["nvcc", "-shared", "-cudart=none", "-Xcompiler=-fPIC", *sources, "-o", library], check=True
    )
    for name in {*re.findall(r"\[(libcu.*)\]", dynamic), "libcudnn.so.9", "libcudnn.so"}:
        (folder / name).symlink_to(library)


def count_costs(model: onnx.ModelProto, driver: Path, library: str) -> Costs:
    with tempfile.TemporaryDirectory() as folder:
        given, saved = Path(folder, "given.onnx"), Path(folder, "placed.onnx")
        onnx.save(model, given)
        command = [sys.executable, "-P", "-c", _LOADING, str(given), str(saved), library]
        loaded = subprocess.run(
            command, env=os.environ | {"LD_LIBRARY_PATH": str(driver)}, capture_output=True
        )
        log = loaded.stderr.decode(errors="replace")
        if loaded.returncode:
            raise RuntimeError(f"the CUDA provider cannot load the model:\n{log[-2000:]}")
        nodes = list(all_nodes(onnx.load(saved)))
    placed_on_the_host = "".join(log.split("placed on [CPUExecutionProvider]")[1:]).split("placed on [")[0]
    on_the_host = set(re.findall(r"VerifyEachNodeIsAssignedToAnEp\] +\w+ \((.*)\)", placed_on_the_host))
    lacking = set(
        re.findall(
            r"CUDA kernel not found in registries for Op type: \w+ node name: (.*?)(?:\x1b|$)", log, re.M
        )
    )
    launches = Counter[str]()
    for node in nodes:
        if node.name not in on_the_host and node.op_type not in _LAUNCH_NOTHING:
            launches[node.op_type] += 1
            launches["bias"] += node.op_type in ("Conv", "ConvTranspose", "Gemm") and len(node.input) > 2
    return Costs(
        +launches,
        Counter(node.op_type for node in nodes if node.op_type in _WAITING),
        Counter(node.op_type for node in nodes if node.name in lacking & on_the_host),
        sum(node.op_type == "MemcpyFromHost" for node in nodes),
    )


def forms(model: onnx.ModelProto, precision: Precision = "float32") -> dict[str, onnx.ModelProto]:
    """The file, what a session makes of it, and the part of that which a CUDA graph holds."""
    result = ortops.optimize(model, "cuda", precision=precision)
    ours = {"cuda": result, "replayed": split(result).head}
    for each in ours.values():
        use_channels_last_kernels(each)
    return {"file": model, **ours}

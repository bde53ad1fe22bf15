"""Time and peak memory of `infer_shapes`, `optimize` and `quantize`, in Python and as commands.

Each is measured in a process of its own, on made-up models of two sizes or on the given files.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks import shapes
from ortops.files import load_model, save_model
from ortops.inputs import InputReader
from ortops.timing import random_feeds

COMMANDS = {"infer_shapes": "shapes", "optimize": "optimize", "quantize": "quantize"}
_CALL = """
import onnx, ortops
function, model = getattr(ortops, sys.argv[1]), onnx.load(sys.argv[2])
start = time.process_time()
function(model, *sys.argv[3:])
"""
_COMMAND = """
from ortops.cli import app
start = 0
app(sys.argv[1:], standalone_mode=False)
"""
# The peak that `getrusage` gives would include that of the parent.
_MEASURED = """import sys, time
{}
print(time.process_time() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
# Ten nodes, of which three rewrites take seven.
_BLOCK = """
    conv# = Conv(IN, w#)
    shifted# = Add(conv#, three)
    ramp# = Clip(shifted#, zero, six)
    gated# = Mul(conv#, ramp#)
    swish# = Div(gated#, six)
    scaled# = Mul(swish#, half)
    affine# = Add(scaled#, half)
    active# = Relu(affine#)
    normal# = LRN<size=3>(active#)
    map# = Add(normal#, IN)
"""


def convolutions(blocks: int, channels: int) -> onnx.ModelProto:
    body = (_BLOCK.replace("#", str(index + 1)).replace("IN", f"map{index}") for index in range(blocks))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        deep (float[1, {channels}, 4, 4] map0) => (float[1, {channels}, 4, 4] map{blocks})
        <float three = {{3}}, float zero = {{0}}, float six = {{6}}, float half = {{0.5}}>
        {{ {"".join(body)} }}""")
    weights = np.random.default_rng(0).standard_normal((channels, channels, 1, 1), np.float32) / channels
    for index in range(blocks):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{index + 1}"))
    return model


MODELS: dict[str, Callable[[], onnx.ModelProto]] = {
    "5,000 nodes, symbolic sizes": partial(shapes.build, 5000),
    "50,000 nodes, symbolic sizes": partial(shapes.build, 50000),
    "2,000 nodes, 600 rewrites": partial(convolutions, 200, 8),
    "20,000 nodes, 6,000 rewrites": partial(convolutions, 2000, 8),
    "0.25 GB of weights": partial(convolutions, 15, 2048),
    "2.5 GB of weights": partial(convolutions, 150, 2048),
}


def measure(program: str, *arguments: str | Path) -> list[str]:
    """The processor's seconds, and the greatest resident size in GB."""
    output = subprocess.check_output([sys.executable, "-P", "-c", _MEASURED.format(program), *arguments])
    seconds, kibibytes = map(float, output.split()[-2:])
    return [f"{seconds:.2f}", f"{kibibytes * 1024 / 1e9:.2f}"]


def row(function: str, model: Path, folder: Path) -> list[str]:
    inputs = [folder / "inputs.npz"] if function == "quantize" else []
    for path in inputs:
        np.savez(path, **random_feeds(InputReader(load_model(model, weights=False))))
    options = ["-o", folder / "out.onnx", *(f"--inputs={path}" for path in inputs)]
    return measure(_CALL, function, model, *inputs) + measure(_COMMAND, COMMANDS[function], model, *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for the made-up models' names")
    parser.add_argument("--functions", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    arguments = parser.parse_args()
    print("| model | function | call, s | call, GB | command, s | command, GB |")
    print("| --- | --- |" + " ---: |" * 4)
    for name in arguments.files or filter(partial(re.search, arguments.only), MODELS):
        with tempfile.TemporaryDirectory() as folder:
            path = name if arguments.files else Path(folder, "model.onnx")
            if not arguments.files:
                save_model(MODELS[name](), path, external_weights=True)
            for function in arguments.functions:
                if function != "quantize" or "symbolic" not in str(name):
                    cells = [str(name), function, *row(function, path, Path(folder))]
                    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

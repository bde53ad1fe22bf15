"""Time and peak memory of `infer_shapes`, `optimize` and `quantize`, in Python and as commands.

Each is measured in a process of its own, on made-up models of two sizes or on the given files.
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import ortops
from benchmarks import shapes
from benchmarks.memory import in_fresh_process, peak_bytes
from ortops.cli import app
from ortops.graph.files import load_model, save_model
from ortops.inputs import InputReader
from ortops.runtime.timing import random_feeds

COMMANDS = {"infer_shapes": "shapes", "optimize": "optimize", "quantize": "quantize"}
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


def time_call(function: str, model: Path, *inputs: Path) -> tuple[float, int]:
    """The processor's seconds, and the greatest size of the process."""
    work, proto = getattr(ortops, function), onnx.load(model)
    start = time.process_time()
    work(proto, *inputs, **({"check": False} if inputs else {}))  # Random inputs show no objects.
    return time.process_time() - start, peak_bytes()


def time_command(*arguments: str | Path) -> tuple[float, int]:
    """The same, with the imports."""
    with redirect_stdout(None):
        app(list(map(str, arguments)), standalone_mode=False)
    return time.process_time(), peak_bytes()


def row(function: str, model: Path, folder: Path) -> list[str]:
    inputs = [folder / "inputs.npz"] if function == "quantize" else []
    for path in inputs:
        np.savez(path, **random_feeds(InputReader(load_model(model, weights=False))))
    options = ["-o", folder / "out.onnx", *(f"--inputs={path}" for path in inputs)]
    options += ["--no-check"] if inputs else []
    call = in_fresh_process(time_call, function, model, *inputs)
    command = in_fresh_process(time_command, COMMANDS[function], model, *options)
    return [f"{figure:.2f}" for seconds, size in (call, command) for figure in (seconds, size / 1e9)]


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

"""The time to make a session, beside plain ONNX Runtime, on made-up models or on the given files.

The two take turns in one process, so imports do not count. Each figure is the shortest of several.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime

import ortops
from benchmarks.graph_tools import convolutions
from ortops.graph.files import save_model

CPU = ["CPUExecutionProvider"]
MODELS: dict[str, Callable[[], onnx.ModelProto]] = {
    "400 nodes, 42 MB": lambda: convolutions(40, 512),
    "500 nodes, 210 MB": lambda: convolutions(50, 1024),
}


def plain_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(ortops.get_library_path())
    return onnxruntime.InferenceSession(path, options, CPU)


def our_session(path: Path) -> ortops.InferenceSession:
    return ortops.InferenceSession(path, providers=CPU)


def seconds(make: Callable[[Path], object], path: Path) -> float:
    start = time.perf_counter()
    session = make(path)
    elapsed = time.perf_counter() - start
    del session
    return elapsed


def print_row(name: str, path: Path, repeats: int) -> None:
    rewrites = our_session(path).rewrites.total()
    times = [(seconds(plain_session, path), seconds(our_session, path)) for _ in range(repeats)]
    plain, ours = map(min, zip(*times, strict=True))
    size = path.stat().st_size / 1e6
    print(
        f"| {name} | {size:.0f} | {rewrites} | {plain:.3f} | {ours:.3f} | {ours / plain:.2f}× |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("| model | MB | rewrites | ONNX Runtime, s | ortops, s | ratio |")
    print("| --- |" + " ---: |" * 5)
    for name in arguments.files or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            path = name if arguments.files else Path(folder, "model.onnx")
            if not arguments.files:
                save_model(MODELS[name](), path)
            print_row(Path(name).stem, path, arguments.repeats)
            optimized = Path(folder, "optimized.onnx")
            save_model(ortops.optimize(onnx.load(path), "cpu"), optimized)
            print_row("the same, saved for `cpu`", optimized, arguments.repeats)


if __name__ == "__main__":
    main()

"""Times unchanged model files in ONNX Runtime, in OpenVINO at float32, and in `ortops.InferenceSession`.

The three take turns, and a time is the best run over all rounds. A model whose outputs differ from plain ONNX
Runtime's is not timed. The models are made once, with the packages of the `slow-test` group. Each result
replaces that of the same model and threads in the results file, from which `model_tables` writes the docs.
"""

import argparse
import json
import math
import multiprocessing
import re
import sys
import time
from contextlib import ExitStack
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from benchmarks.engines import ENGINES, Worker
from benchmarks.model_tables import RESULTS, speed_up
from benchmarks.model_zoo import SETS, Model
from ortops.graph.files import replacing
from ortops.inputs import Feeds
from ortops.runtime.library import instruction_set

# Long enough for the threads of the last engine to stop spinning.
_PAUSE = 0.05
# Of an output's largest value. ONNX Runtime's own Sigmoid errs by about 1e-7 where it gives nearly 0.
_TOLERANCE, _NEGLIGIBLE = 1e-3, 1e-6


class Disagreement(Exception):
    pass


def feeds_for(model: Model, path: Path) -> Feeds:
    graph = onnx.load(path).graph
    weights = {tensor.name for tensor in graph.initializer}
    [image] = [value for value in graph.input if value.name not in weights]
    shape = model.shape or [dim.dim_value for dim in image.type.tensor_type.shape.dim]
    return {image.name: np.random.default_rng(0).random(shape, np.float32)}


def check_agreement(got: list[np.ndarray], expected: list[np.ndarray]) -> None:
    """Detections whose scores nearly tie may change places, so it compares each output's sorted values."""
    for index, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        if ours.shape != theirs.shape or not theirs.size:
            raise Disagreement(f"output {index} has the shape {ours.shape}, against {theirs.shape}")
        error = np.abs(np.sort(ours, None) - np.sort(theirs, None)).max()
        if not error <= _NEGLIGIBLE + _TOLERANCE * np.abs(theirs).max():
            raise Disagreement(
                f"output {index} differs by {error:.2g}, in values up to {np.abs(theirs).max():.2g}"
            )


def measure(path: Path, feeds: Feeds, threads: int, rounds: int) -> dict[str, dict[str, float]]:
    """For each engine that can run the model: the times of a run and of its start, and the memory."""
    with ExitStack() as stack:
        workers, results = {}, {}
        for engine in ENGINES:
            worker = stack.enter_context(multiprocessing.get_context("forkserver").Pool(1))
            try:
                start = worker.apply(Worker.load, (engine, path, feeds, threads))
            except RuntimeError:  # OpenVINO cannot load or run every model.
                if engine != "openvino":
                    raise
            else:
                workers[engine], results[engine] = worker, {"ms": math.inf, "start_seconds": round(start, 2)}
        check_agreement(*(workers[engine].apply(Worker.outputs) for engine in ("ortops", "onnxruntime")))
        for _ in range(rounds):
            for engine, worker in workers.items():
                time.sleep(_PAUSE)
                results[engine]["ms"] = min(
                    results[engine]["ms"], round(worker.apply(Worker.best_time) * 1e3, 2)
                )
        for engine, worker in workers.items():
            results[engine]["megabytes"] = round(worker.apply(Worker.megabytes))
    return results


def record(file: Path, row: dict[str, Any]) -> None:
    rows = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
    latest = {(each["model"], each["threads"]): each for each in (*rows, row)}
    with replacing(file) as draft:
        draft.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in latest.values()))


def machine() -> dict[str, str]:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    versions = {"onnxruntime": onnxruntime.__version__} | {
        name: version(name) for name in ("openvino", "ortops")
    }
    return {"processor": processor, "instruction_set": instruction_set(), **versions}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for model names")
    parser.add_argument("--set", choices=SETS, default="detectors")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path("build/models"), help="where the models are kept")
    parser.add_argument("--results", type=Path, default=RESULTS, help="a file with one JSON object a line")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    multiprocessing.set_forkserver_preload(["benchmarks.engines", "ortops.runtime.session"])
    differing = []
    for model in (each for each in SETS[arguments.set] if re.search(arguments.pattern, each.name)):
        path = arguments.folder / model.file_name
        try:
            if not path.exists():
                with replacing(path) as draft:
                    model.save(draft)
            for threads in arguments.threads:
                engines = measure(path, feeds_for(model, path), threads, arguments.rounds)
                row = {"model": model.name, "threads": threads, **engines, "machine": machine()}
                record(arguments.results, row)
                print(f"{model.name}, {threads} threads: {speed_up(row):.2f}×", engines, flush=True)
        except (ModuleNotFoundError, PackageNotFoundError) as error:
            print(f"{model.name} is skipped: {error}")
        except Disagreement as error:
            differing.append(f"{model.name}: {error}")
    if differing:
        sys.exit("These give other results than plain ONNX Runtime:\n" + "\n".join(differing))


if __name__ == "__main__":
    main()

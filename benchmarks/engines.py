"""A whole model in ONNX Runtime, OpenVINO or ortops. Each has its own process, so that its memory shows."""

import math
import re
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

import ortops
from benchmarks.runners import compile_in_openvino, import_openvino
from benchmarks.workloads import Runner
from ortops.inputs import Feeds

_LEAST_SECONDS = 0.2


def in_onnxruntime(
    path: Path, feeds: Feeds, threads: int, kind: type = onnxruntime.InferenceSession
) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = kind(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def in_ortops(path: Path, feeds: Feeds, threads: int) -> Runner:
    return in_onnxruntime(path, feeds, threads, ortops.InferenceSession)


def in_openvino(path: Path, feeds: Feeds, threads: int) -> Runner:
    return compile_in_openvino(import_openvino().Core().read_model(path), list(feeds.values()), threads)


ENGINES: dict[str, Callable[[Path, Feeds, int], Runner]] = {
    "onnxruntime": in_onnxruntime,
    "openvino": in_openvino,
    "ortops": in_ortops,
}


class Worker:
    """Its methods run in the engine's process."""

    run: Runner
    first_outputs: list[np.ndarray]
    megabytes_before: float

    @classmethod
    def load(cls, engine: str, path: Path, feeds: Feeds, threads: int) -> float:
        """Returns the seconds up to the end of the first run, with the imports that loading brings about."""
        if engine == "openvino":
            import_openvino()
        ortops.InferenceSession  # noqa: B018  # The package imports its parts as they are asked for.
        cls.megabytes_before, start = _peak_megabytes(), time.perf_counter()
        cls.run = ENGINES[engine](path, feeds, threads)
        cls.first_outputs = cls.run()
        return time.perf_counter() - start

    @classmethod
    def outputs(cls) -> list[np.ndarray]:
        return cls.first_outputs

    @classmethod
    def best_time(cls) -> float:
        best, deadline = math.inf, time.perf_counter() + _LEAST_SECONDS
        while (start := time.perf_counter()) < deadline:
            cls.run()
            best = min(best, time.perf_counter() - start)
        return best

    @classmethod
    def megabytes(cls) -> float:
        return _peak_megabytes() - cls.megabytes_before


def _peak_megabytes() -> float:
    """`getrusage` would start from the peak of the parent process."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

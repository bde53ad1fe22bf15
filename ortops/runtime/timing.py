"""How long a model takes: as a whole, and for each type of operator."""

import json
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

from ortops.errors import OrtopsError, blaming
from ortops.inputs import Feeds, InputReader
from ortops.optimizer.options import Precision
from ortops.runtime.opening import open_session
from ortops.runtime.replay import RUNS_BEFORE_CAPTURE
from ortops.runtime.session import InferenceSession

_IMAGE_SIDE = 640
_LEAST_RUNS = 3
# The profiler stops at a million events, and reading them is slow.
_MOST_PROFILED_RUNS = 20


@dataclass
class Profile:
    """One run. The time of an If or a loop leaves out the nodes inside it."""

    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    calls: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Timed:
    """A model, and how to open it."""

    path: Path
    threads: int = 0
    optimize: bool = True
    libraries: Sequence[Path] = ()
    precision: Precision | None = None

    def open(self, options: onnxruntime.SessionOptions | None = None) -> InferenceSession:
        return open_session(
            self.path,
            str(self.path),
            threads=self.threads,
            optimize=self.optimize,
            precision=self.precision,
            libraries=self.libraries,
            options=options,
        )


def run_times(models: Sequence[Timed], feeds: Feeds, seconds: float = 1) -> list[float]:
    """Each model's median time for a run. They take turns, so that other work slows all alike."""
    sessions = [model.open() for model in models]
    for model, session in zip(models, sessions, strict=True):
        for _ in range(
            2 * RUNS_BEFORE_CAPTURE if session.replay else 0
        ):  # The capture, and its first checks.
            _time(model, session, feeds)
    rounds: list[list[float]] = []
    while len(rounds) <= _LEAST_RUNS or (sum(map(sum, rounds[1:])) < seconds and len(rounds) < 1000):
        rounds.append([_time(model, session, feeds) for model, session in zip(models, sessions, strict=True)])
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def profile(model: Timed, feeds: Feeds, seconds: float = 1) -> Profile:
    """The median time of each type of operator, as they stand after ONNX Runtime's own optimizations."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        session = model.open(options)
        first = _time(model, session, feeds)
        for _ in range(int(np.clip(seconds / first, _LEAST_RUNS, _MOST_PROFILED_RUNS))):
            _time(model, session, feeds)
        events = json.loads(Path(session.end_profiling()).read_text("utf-8", "replace"), strict=False)
    _, *runs = _profiles(events)
    medians = {name: statistics.median(run.seconds[name] for run in runs) for name in runs[-1].calls}
    return Profile(medians, runs[-1].calls)


def _profiles(events: list[dict[str, Any]]) -> Iterator[Profile]:
    """Events are listed as they end, so a run follows its nodes, and a node those of its body."""
    run, unclaimed = Profile(), list[dict[str, Any]]()
    for event in events:
        if event["name"] == "model_run":
            yield run
            run, unclaimed = Profile(), []
        elif event["name"].endswith("_kernel_time"):
            name, own = event["args"]["op_name"], event["dur"]
            while name in ("If", "Loop", "Scan") and unclaimed and unclaimed[-1]["ts"] >= event["ts"]:
                own -= unclaimed.pop()["dur"]
            unclaimed.append(event)
            run.seconds[name] += max(own, 0) / 1e6
            run.calls[name] += 1


def random_feeds(reader: InputReader) -> Feeds:
    """A picture of noise if the model takes images. Otherwise floats from 0 to 1, and zeros for integers."""
    random = np.random.default_rng(0)
    required = [each for each in reader.inputs if not each.optional]
    if any(each.is_encoded_image or each.channel_axis for each in required):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "noise.bmp")
            noise = random.integers(256, size=(_IMAGE_SIDE, _IMAGE_SIDE, 3), dtype=np.uint8)
            Image.fromarray(noise).save(path)
            with suppress(OrtopsError):  # The model may take more than an image.
                return reader.read(path).feeds
    feeds = {}
    for each in required:
        if each.shape is None or None in each.shape[1:]:
            raise OrtopsError(f"the input {each.name!r} has no fixed size: give --inputs")
        shape = [size or 1 for size in each.shape]
        feeds[each.name] = np.asarray(random.random(shape) * (each.dtype.kind == "f")).astype(each.dtype)
    return feeds


def _time(model: Timed, session: InferenceSession, feeds: Feeds) -> float:
    with blaming(f"cannot run {model.path}"):
        start = time.perf_counter()
        session.run(None, feeds)
        return time.perf_counter() - start

"""Times whole detectors on a GPU: `ortops.InferenceSession` in each precision, against plain ONNX Runtime.

Both get the same unchanged file, with inputs and outputs on the card. float32 is compared with the provider's
TF32 turned off, and the other precisions with its default. `tests/cuda/check.py gpu` runs this.
"""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from typing import Any

import onnxruntime
import pytest
import torch

import ortops
from benchmarks.model_zoo import FOR_A_GPU, TINY
from benchmarks.whole_models import Disagreement, check_agreement, feeds_for
from ortops.graph.files import replacing
from ortops.inputs import Feeds
from ortops.optimizer.options import Precision
from ortops.runtime.cuda import PROVIDER
from support.replay import FakeCuda

PRECISIONS: tuple[Precision, ...] = ("float32", "tf32", "float16")


class Timer:
    def __init__(self, rehearsing: bool) -> None:
        self.device = "cpu" if rehearsing else "cuda"
        self.warm_ups, self.runs = (4, 1) if rehearsing else (20, 100)

    def options(self) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Idle threads would spin beside the one that launches.
        options.log_severity_level = 3  # The stock Mask R-CNN warns of each mask.
        return options

    def milliseconds(self, run: Callable[[], Any]) -> float:
        times = []
        for _ in range(self.warm_ups + self.runs):
            start = time.perf_counter()
            run()
            if self.device == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return statistics.median(times[self.warm_ups :]) * 1e3

    def stock(self, path: Path, feeds: Feeds, use_tf32: bool) -> tuple[float, list[Any]]:
        providers = [(PROVIDER, {"use_tf32": int(use_tf32)})]
        session = onnxruntime.InferenceSession(str(path), self.options(), providers, enable_fallback=False)
        if session.get_providers()[0] != PROVIDER:
            sys.exit("ONNX Runtime cannot start its CUDA provider")
        inputs = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(x, self.device, 0) for name, x in feeds.items()
        }

        def run() -> None:
            binding = session.io_binding()
            for name, tensor in inputs.items():
                binding.bind_ortvalue_input(name, tensor)
            for output in session.get_outputs():
                binding.bind_output(output.name, self.device)
            session.run_with_iobinding(binding)

        return self.milliseconds(run), session.run(None, feeds)

    def ours(self, path: Path, feeds: Feeds, precision: Precision) -> tuple[float, list[Any], list[str]]:
        """Also gives the reasons for which the time may be worse than it should be."""
        session = ortops.InferenceSession(path, self.options(), [PROVIDER], precision=precision)
        inputs = (
            feeds if self.device == "cpu" else {name: torch.from_numpy(x).cuda() for name, x in feeds.items()}
        )
        milliseconds = self.milliseconds(lambda: session.run(None, inputs))
        notes = [] if session.rewrites["convolution -> channels last"] else ["not rewritten"]
        if not session.replay or session.replay.refusal:
            notes.append(f"no CUDA graph ({session.replay and session.replay.refusal})")
        return milliseconds, session.run(None, feeds), [f"{precision}: {note}" for note in notes]


def measure(timer: Timer, path: Path, feeds: Feeds) -> tuple[list[str], list[str], bool]:
    """A row's cells, its notes, and whether float32 gives the results of plain ONNX Runtime."""
    (exact, expected), (default, _) = (timer.stock(path, feeds, use_tf32) for use_tf32 in (False, True))
    cells, notes, agrees = [f"{exact:.2f}", f"{default:.2f}"], [], True
    for precision in PRECISIONS:
        milliseconds, outputs, remarks = timer.ours(path, feeds, precision)
        cells.append(
            f"{milliseconds:.2f} ({(exact if precision == 'float32' else default) / milliseconds:.1f}×)"
        )
        notes += remarks
        if precision == "float32":
            try:
                check_agreement(outputs, expected)
            except Disagreement as error:
                notes, agrees = [*notes, f"float32 DIFFERS: {error}"], False
    return cells, notes, agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for model names")
    parser.add_argument("--folder", type=Path, default=Path("build/models"), help="where the models are kept")
    parser.add_argument(
        "--rehearse", action="store_true", help="tiny models, with the CPU posing as the card"
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.rehearse:
        FakeCuda(pytest.MonkeyPatch())
    print("Rehearsed: these times mean nothing" if arguments.rehearse else torch.cuda.get_device_name())
    print(f"| model, ms | stock, float32 | stock, TF32 | {' | '.join(PRECISIONS)} |\n| --- |{' ---: |' * 5}")
    notes, all_agree = [], True
    for model in TINY if arguments.rehearse else FOR_A_GPU:
        if not re.search(arguments.pattern, model.name):
            continue
        path = arguments.folder / model.file_name
        try:
            if not path.exists():
                with replacing(path) as draft:
                    model.save(draft)
        except (ModuleNotFoundError, PackageNotFoundError) as error:
            notes.append(f"{model.name} is skipped: {error}")
            continue
        cells, remarks, agrees = measure(Timer(arguments.rehearse), path, feeds_for(model, path))
        print(f"| {model.name} | {' | '.join(cells)} |", flush=True)
        notes, all_agree = notes + [f"{model.name}, {remark}" for remark in remarks], all_agree and agrees
    print(*notes, sep="\n")
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main()

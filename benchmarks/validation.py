"""The processor time and peak memory of validation, each figure from a process of its own on one thread.

Usage: python -m benchmarks.validation             at ten times the detections, images, pixels and nodes
       python -m benchmarks.validation MODEL...    sessions and commands on these ONNX files
"""

import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import ortops
from benchmarks.memory import in_fresh_process, peak_growth
from ortops import cli
from ortops.graph.files import load_model
from ortops.inputs import InputReader, images
from ortops.models import rfcn
from ortops.models.region_classifier import EXAMPLE_PHOTO
from ortops.runtime.timing import random_feeds
from ortops.validation import Cuts, Layout, validate
from ortops.validation.onnx_model import OnnxModel

Job = Callable[[], object]
_HEADER = '<ir_version: 9, opset_import: ["": 18]>'


def detections(count: int, shift: float) -> Job:
    """Ten images with boxes of one class, each over 30 others. The reference's are moved by `shift`."""
    model = onnx.parser.parse_model(f"{_HEADER} g (float[M, 6] x) => (float[M, 6] y) {{ y = Identity (x) }}")
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 40 * count**0.5, (count, 2))
    columns = [np.zeros(count), rng.random(count), corners, corners + rng.uniform(20, 200, (count, 2))]
    inputs = [{"x": np.column_stack(columns).astype(np.float32)}] * 10
    cuts, move = Cuts([0.05], [0.5], [count]), np.array([0, 0, 1, 1, 1, 1]) * shift
    layout = Layout("y", ["label", "score", "x1", "y1", "x2", "y2"], rows="list")
    return partial(validate, model, lambda x: x[::-1] + move, inputs, cuts=cuts, layout=layout)


def scenes(count: int) -> Job:
    """The R-FCN on a folder of images, with a report."""
    for seed in range(count):
        rfcn.scenes.generate(seed).picture.save(f"{seed}.jpg")
    model = rfcn.build()
    return lambda: validate(model, model, ".").save_html("report.html")


def photo(megapixels: int) -> Job:
    """A model that takes one photo at its full size and does next to nothing, with a report."""
    side = round(1000 * megapixels**0.5)
    images.open_image(EXAMPLE_PHOTO).resize((side, side)).save("photo.jpg")
    model = onnx.parser.parse_model(f"""{_HEADER} g (float[1, 3, H, W] x) => (float[1, 6] y)
        {{ y = Constant <value = float[1, 6] {{0, 0.5, 10, 10, 90, 90}}> () }}""")
    return lambda: validate(model, model, "photo.jpg").save_html("report.html")


def nodes(count: int) -> Job:
    """A chain with a fault in its first node, which is traced, with a report."""

    def chain(first: str) -> onnx.ModelProto:
        body = " ".join(f"x{index + 1} = Sin (x{index})" for index in range(count))
        return onnx.parser.parse_model(
            f"{_HEADER} g (float[4096] x) => (float[4096] x{count}) {{ x0 = {first} (x) {body} }}"
        )

    models, feeds = (chain("Abs"), chain("Neg")), {"x": np.linspace(0, 1, 4096)}
    return lambda: validate(*models, feeds).save_html("report.html")


def session(kind: type, model: Path) -> Job:
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(ortops.get_library_path())
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return partial(kind, model, options, ["CPUExecutionProvider"])


def command(line: str, model: Path) -> Job:
    np.savez("inputs.npz", **random_feeds(InputReader(load_model(model, weights=False))))
    return partial(cli.app, [word.format(model) for word in line.split()], standalone_mode=False)


GROWING: dict[str, tuple[Callable[[int], Job], list[int]]] = {
    "detections, equal": (partial(detections, shift=0), [10_000, 100_000]),
    "detections, moved": (partial(detections, shift=1), [10_000, 100_000]),
    "images": (scenes, [300, 3000]),
    "megapixels": (photo, [5, 50]),
    "nodes": (nodes, [1000, 10_000]),
}
ON_A_MODEL: dict[str, Callable[[Path], Job]] = {
    "onnxruntime.InferenceSession": partial(session, onnxruntime.InferenceSession),
    "ortops.InferenceSession": partial(session, ortops.InferenceSession),
    "validate": partial(command, "validate {0} --against {0} --inputs inputs.npz"),
    "validate --report": partial(command, "validate {0} --against {0} --inputs inputs.npz --report r.html"),
    "bench": partial(command, "bench {0} --threads 1"),
}


def measure(prepare: Callable[[], Job]) -> str:
    OnnxModel.threads = 1
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(None):
        job = prepare()
        start = time.process_time()
        growth = peak_growth(job)[1]
        return f"{time.process_time() - start:8.3f} s {growth >> 20:7} MB more"


def main(models: list[Path]) -> None:
    cases = {
        f"{model.stem}: {name}": partial(prepare, model)
        for model in models
        for name, prepare in ON_A_MODEL.items()
    } or {
        f"{size} {name}": partial(prepare, size)
        for name, (prepare, sizes) in GROWING.items()
        for size in sizes
    }
    for name, prepare in cases.items():
        print(f"{name:<56}{in_fresh_process(measure, prepare)}", flush=True)


if __name__ == "__main__":
    main([Path(argument).absolute() for argument in sys.argv[1:]])

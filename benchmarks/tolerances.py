"""How far trained detectors move in each precision, and the verdict that `validate --precision` gives them.

Usage: python -m benchmarks.tolerances FOLDER [MODEL...]

The models and their inputs are kept in FOLDER. Each precision is simulated by rounding in float32, so the
figures depend neither on the processor nor on a quantizer.
"""

import copy
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFont

import ortops
from ortops.graph.editing import Editor
from ortops.graph.files import load_model, save_model
from ortops.graph.values import Value
from ortops.inputs import Preprocessing
from ortops.validation import Kind, Tolerances

# Pairs each detection with its twin, however far that has moved.
LOOSE = Tolerances(score=1, iou=0.5, min_score=0.25, share=0.99)
IMAGENET = Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
WORDS = "the of a model box image layer result score class table figure page method error value".split()  # noqa: SIM905


@dataclass(frozen=True)
class Detector:
    save: Callable[[Path], object]
    inputs: str
    preprocessing: Preprocessing = field(default_factory=Preprocessing)


def _digits(name: str, **options: bool) -> Callable[[Path], None]:
    def save(path: Path) -> None:
        from importlib import import_module

        save_model(import_module(f"ortops.models.{name}").build(**options), path)

    return save


def _real(name: str) -> Callable[[Path], object]:
    def save(path: Path) -> object:
        from tests.support import real_detectors

        return getattr(real_detectors, name)(path.parent).rename(path)

    return save


DETECTORS = {
    "yolo": Detector(_digits("yolo"), "scenes"),
    "yolo-nms": Detector(_digits("yolo", nms=True), "scenes"),
    "rfcn": Detector(_digits("rfcn"), "scenes"),
    "picodet": Detector(_real("picodet"), "pages", IMAGENET),
    "detr": Detector(_real("detr"), "photos", IMAGENET),
}


def write_inputs(folder: Path) -> None:
    from ortops.models.digits.evaluation import write_scenes
    from tests.support import real_detectors

    write_scenes(folder, 100)
    real_detectors.photos(folder)
    write_pages(folder / "pages")


def write_pages(folder: Path) -> None:
    """Titles, paragraphs and photos, as in a report."""
    folder.mkdir()
    random, photos = np.random.default_rng(0), sorted((folder.parent / "photos").iterdir())
    for number in range(12):
        page, top = Image.new("RGB", (850, 1100), "white"), 70
        draw = ImageDraw.Draw(page)
        while top < 900:
            if random.random() < 0.25:
                page.paste(Image.open(random.choice(photos)).resize((400, 180)), (225, top))
                top += 210
            draw.text(
                (70, top), " ".join(random.choice(WORDS, 3)).title(), "black", ImageFont.load_default(26)
            )
            top += 50
            for _ in range(random.integers(3, 7)):
                draw.text((70, top), " ".join(random.choice(WORDS, 17)), "black", ImageFont.load_default(16))
                top += 24
            top += 30
        page.save(folder / f"{number:02}.png")


def with_float_bits(model: onnx.ModelProto, bits: int, *, results_too: bool = True) -> onnx.ModelProto:
    """With this many bits after the point in each operand of a product."""

    def shortened(value: Value) -> Value:
        scaled = value * float(2 ** (23 - bits) + 1)  # Veltkamp's splitting.
        return scaled - (scaled - value)

    editor = Editor(ortops.infer_shapes(model))
    for node in editor.nodes("Conv", "MatMul", "Gemm"):
        with editor.at(node) as g:
            operands = [shortened(g.tensor(each)) for each in node.inputs[:2]]
            [result] = g.copy(node, [*operands, *node.inputs[2:]])
            g.replace_root(shortened(result) if results_too else result)
    editor.write_back()
    return editor.proto


def with_activation_bits(model: onnx.ModelProto, bits: int) -> onnx.ModelProto:
    """Each convolution's input has evenly spaced levels from its least value to its greatest."""
    editor = Editor(ortops.infer_shapes(model))
    for node in editor.nodes("Conv"):
        with editor.at(node) as g:
            x = g.tensor(node.inputs[0])
            step = (g.op("ReduceMax", x) - g.op("ReduceMin", x)) / float(2**bits - 1) + 1e-30
            g.replace_root(*g.copy(node, [g.op("Round", x / step) * step, *node.inputs[1:]]))
    editor.write_back()
    return editor.proto


def with_weight_bits(model: onnx.ModelProto, bits: int) -> onnx.ModelProto:
    """Integer weights with a scale for each output channel, and nothing else changed."""
    model = copy.deepcopy(model)
    tensors = [
        *model.graph.initializer,
        *(node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"),
    ]
    for tensor in (each for each in tensors if len(each.dims) == 4 and min(each.dims[:2]) > 1):
        weights = onnx.numpy_helper.to_array(tensor)
        step = np.abs(weights).max(axis=(1, 2, 3), keepdims=True) / (2 ** (bits - 1) - 1) + 1e-30
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.round(weights / step) * step, tensor.name))
    return model


def variants(model: onnx.ModelProto) -> Iterator[tuple[str, str, onnx.ModelProto]]:
    """For each precision a model that really has it, and one with too few bits."""
    yield "tf32", "10 bits in products", with_float_bits(model, 10, results_too=False)
    yield "float16", "10 bits", with_float_bits(model, 10)
    yield "float16", "7 bits", with_float_bits(model, 7)
    yield "bfloat16", "7 bits", with_float_bits(model, 7)
    yield "bfloat16", "4 bits", with_float_bits(model, 4)
    yield "int8", "8-bit weights", with_weight_bits(model, 8)
    yield "int8", "8-bit weights and inputs", with_activation_bits(with_weight_bits(model, 8), 8)
    yield "int8", "5-bit weights and inputs", with_activation_bits(with_weight_bits(model, 5), 5)


def main(folder: Path, names: list[str]) -> None:
    if not (folder / "pages").exists():
        write_inputs(folder)
    print("| model | `--precision` | rounded to | mAP | largest change in score, box | differ | verdict |")
    print("| --- " * 7 + "|")
    for name in names or DETECTORS:
        detector, path = DETECTORS[name], folder / f"{name}.onnx"
        if not path.exists():
            detector.save(path)
        annotations = folder / "annotations.json" if detector.inputs == "scenes" else None
        check = partial(
            ortops.validate,
            reference=path,
            inputs=folder / detector.inputs,
            preprocessing=detector.preprocessing,
        )
        for precision, title, model in variants(load_model(path)):
            seen, report = (
                check(model, tolerances=LOOSE),
                check(model, precision=precision, annotations=annotations),
            )
            both = report.accuracy
            change = f"{100 * (both.candidate.map - both.reference.map):+.1f}" if both else ""
            moved = f"{seen.errors.get('score', 0):.2g}, {seen.errors.get('box', 0):.2g} px"
            differ = f"{report.differing} of {report.differing + report.counts[Kind.MATCHED]}"
            cells = (name, precision, title, change, moved, differ, report.verdict)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])

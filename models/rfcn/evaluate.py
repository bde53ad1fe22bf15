"""mAP on unseen scenes, in ONNX Runtime and in PyTorch: `python -m ortops.models.rfcn.evaluate [WEIGHTS]`."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import ortops
from ortops.graph.files import PathLike
from ortops.models.rfcn import architecture, build, scenes
from ortops.models.rfcn.network import RFCN
from ortops.validation import Report


def evaluate(weights: PathLike = architecture.WEIGHTS, count: int = 1000) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        inputs, annotations = Path(folder, "scenes"), Path(folder, "annotations.json")
        inputs.mkdir()
        annotations.write_text(json.dumps(_write_scenes(inputs, count)))
        return ortops.validate(
            build(weights), RFCN.load(weights), inputs, annotations=annotations, progress=True
        )


def _write_scenes(folder: Path, count: int) -> dict[str, Any]:
    """Gives their annotations in COCO's format."""
    images, annotations = [], []
    for seed in range(count):
        scene = scenes.generate(seed)
        np.savez(folder / f"{seed}.npz", image=scene.pixels)
        images.append({"id": seed, "file_name": f"{seed}.npz"})
        annotations += [
            {"image_id": seed, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for (x1, y1, x2, y2), label in zip(scene.boxes.tolist(), scene.labels.tolist(), strict=True)
        ]
    categories = [{"id": digit, "name": str(digit)} for digit in range(scenes.CLASSES)]
    return {"images": images, "annotations": annotations, "categories": categories}


def main(
    weights: Annotated[Path, typer.Argument(exists=True, show_default=False)] = architecture.WEIGHTS,
    count: Annotated[int, typer.Option("--scenes", min=1)] = 1000,
) -> None:
    """Measure the mAP of an R-FCN's weights, by default the bundled ones."""
    typer.echo(evaluate(weights, count).summary())


if __name__ == "__main__":
    typer.run(main)

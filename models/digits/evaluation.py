"""mAP on unseen scenes, in ONNX Runtime and in PyTorch."""

import json
import tempfile
from pathlib import Path
from typing import Annotated

import onnx
import typer

import ortops
from ortops.models.digits import scenes
from ortops.validation import Report
from ortops.validation.references import ReferenceLike

SCENES = 1000
WeightsToRead = Annotated[Path, typer.Argument(exists=True, dir_okay=False, show_default=False)]
SceneCount = Annotated[int, typer.Option("--scenes", min=1)]


def compare(model: onnx.ModelProto, network: ReferenceLike, count: int) -> Report:
    """Validates a graph against its PyTorch module on the first `count` scenes, with the mAP of both."""
    with tempfile.TemporaryDirectory() as folder:
        pictures, annotations = write_scenes(Path(folder), count)
        return ortops.validate(model, network, pictures, annotations=annotations, progress=True)


def write_scenes(folder: Path, count: int) -> tuple[Path, Path]:
    """Writes the first `count` unseen scenes. Gives their folder of PNG files, and their COCO file."""
    pictures, coco_file = folder / "scenes", folder / "annotations.json"
    pictures.mkdir(parents=True)
    images, annotations = list[dict[str, object]](), list[dict[str, object]]()
    for seed in range(count):
        scene, name = scenes.generate(seed), f"{seed:04}.png"
        scene.picture.save(pictures / name, compress_level=1)
        width, height = scene.picture.size
        images.append({"id": seed, "file_name": name, "width": width, "height": height})
        for (x1, y1, x2, y2), label in zip(scene.boxes.tolist(), scene.labels.tolist(), strict=True):
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1, "image_id": seed, "category_id": label, **box})
    categories = [{"id": digit, "name": str(digit)} for digit in range(scenes.CLASSES)]
    coco_file.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return pictures, coco_file

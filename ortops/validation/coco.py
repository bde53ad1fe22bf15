"""Mean average precision of both models, from pycocotools."""

import io
import json
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ortops.errors import OrtopsError
from ortops.graph.files import PathLike
from ortops.validation.comparison import InputResult


@dataclass(frozen=True)
class Precision:
    map: float
    """Averaged over overlaps from 0.5 to 0.95."""
    map50: float


@dataclass(frozen=True)
class Accuracy:
    candidate: Precision
    reference: Precision
    images: int
    labels: str
    """What the labels were taken for."""

    def __str__(self) -> str:
        a, b = self.candidate, self.reference
        return (
            f"{a.map:.4f} against the reference's {b.map:.4f}; "
            f"at IoU 0.5, {a.map50:.4f} against {b.map50:.4f} (labels as {self.labels})"
        )


class Annotations:
    """Collects the detections for the images of a COCO file."""

    def __init__(self, path: PathLike) -> None:
        try:
            from pycocotools.coco import COCO
        except ImportError as error:
            raise OrtopsError("mAP needs pycocotools: install ortops with its `coco` extra") from error
        self.path = path
        self.files: dict[str, list[tuple[tuple[str, ...], Any]]] = defaultdict(list)
        self.truth = COCO()
        try:
            self._load(json.loads(Path(path).read_bytes()))
        except RecursionError:
            limit = sys.getrecursionlimit()
            raise OrtopsError(f"cannot read {path}: it is nested about {limit} levels deep or more") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise OrtopsError(f"cannot read {path} as COCO annotations: {error!r}") from error
        self.found: dict[Any, list[np.ndarray]] = {}

    def _load(self, dataset: dict[str, Any]) -> None:
        for number, note in enumerate(dataset["annotations"], start=1):
            x, y, width, height = map(float, note["bbox"])
            # pycocotools needs fields that many tools leave out, and takes the id 0 for "unmatched".
            note |= {
                "id": number,
                "category_id": int(note["category_id"]),
                "bbox": [x, y, width, height],
                "area": float(note.get("area", width * height)),
                "iscrowd": int(note.get("iscrowd", 0)),
            }
        for category in dataset["categories"]:
            category["id"] = int(category["id"])  # As text, it would equal no label.
        self.truth.dataset = {"info": {}} | dataset
        with redirect_stdout(io.StringIO()):
            self.truth.createIndex()
        self.categories = sorted(category["id"] for category in dataset["categories"])
        for image in dataset["images"]:
            file = PurePosixPath(image["file_name"].replace("\\", "/"))
            self.files[file.stem].append((file.parent.parts, image["id"]))

    def add(self, result: InputResult) -> None:
        image_id = self._image_id(Path(result.name))
        if len(result.images) > 1 or image_id in self.found:
            raise OrtopsError(f"mAP needs each image once, in a file of its own; see {result.name}")
        self.found[image_id] = [np.empty((0, 6)), np.empty((0, 6))]
        for image in result.images:
            sides = (side[side.finite] for side in (image.candidate, image.reference))
            self.found[image_id] = [
                np.column_stack([side.boxes * image.to_picture, side.scores, side.labels]) for side in sides
            ]

    def accuracy(self) -> Accuracy:
        """Classes are numbered in one of two ways. Takes the one under which the reference does better."""
        readings = {"category ids": dict(zip(self.categories, self.categories, strict=True))}
        if self.categories != list(range(len(self.categories))):
            readings["positions in the sorted categories"] = dict(enumerate(self.categories))
        reference = {name: self._evaluate(1, categories) for name, categories in readings.items()}
        best = max(reference, key=lambda name: reference[name].map)
        return Accuracy(self._evaluate(0, readings[best]), reference[best], len(self.found), best)

    def _image_id(self, file: Path) -> Any:
        entries = self.files.get(file.stem, [])
        if len(entries) > 1:
            folders = file.absolute().parent.parts
            entries = [(parts, id) for parts, id in entries if parts and folders[-len(parts) :] == parts]
        if len(entries) != 1:
            raise OrtopsError(f"{self.path} does not list exactly one image named like {file}")
        return entries[0][1]

    def _evaluate(self, side: int, categories: dict[int, int]) -> Precision:
        from pycocotools.cocoeval import COCOeval

        results = [
            {
                "image_id": image,
                "category_id": categories[label],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": score,
            }
            for image in sorted(self.found)
            for x1, y1, x2, y2, score, label in self.found[image][side].tolist()
            if label in categories
        ]
        if not results:
            return Precision(0.0, 0.0)
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(self.truth, self.truth.loadRes(results), "bbox")
            evaluation.params.imgIds = sorted(self.found)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        # pycocotools gives -1 where the images have no annotations.
        return Precision(*(max(float(value), 0.0) for value in evaluation.stats[:2]))

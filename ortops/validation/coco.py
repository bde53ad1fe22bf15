"""Mean average precision of both models, from pycocotools."""

import io
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ortops.errors import OrtopsError, blaming
from ortops.graph.files import PathLike
from ortops.validation.detections import Detections
from ortops.validation.frames import Frame
from ortops.validation.geometry.keypoints import sigmas
from ortops.validation.matching import Matching
from ortops.validation.postprocess import predictions
from ortops.validation.results import InputResult

Results = list[dict[str, Any]]

# pycocotools' name for each kind of shape, and the field that holds it.
_FIELDS = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}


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
    shapes: str = "bbox"
    """What was measured, in pycocotools' word: `bbox`, `segm` or `keypoints`."""
    others: list["Accuracy"] = field(default_factory=list)
    """The same for each further kind of shape that both the model and the annotations have."""

    def __str__(self) -> str:
        a, b = self.candidate, self.reference
        measure = "OKS" if self.shapes == "keypoints" else "IoU"
        return (
            f"{a.map:.4f} against the reference's {b.map:.4f}; "
            f"at {measure} 0.5, {a.map50:.4f} against {b.map50:.4f} (labels as {self.labels})"
        )


def predictions_of(image: Matching, frame: Frame) -> tuple[Results, Results]:
    """Both models' results for one image. The category is still the model's label."""
    first = image.reference.shapes[0]
    if not first.coco_type:
        raise OrtopsError(f"pycocotools has no mAP for a {first.noun}")
    ours, theirs = (predictions(side, image.criteria.in_place) for side in (image.candidate, image.reference))
    return _results(ours, frame), _results(theirs, frame)


def _results(detections: Detections, frame: Frame) -> Results:
    results = [
        {"category_id": label, "score": score}
        for label, score in zip(detections.labels.tolist(), detections.scores.tolist(), strict=True)
    ]
    for shape in detections.shapes:
        for row, result in enumerate(results):
            result |= shape.coco_fields(row, frame)
    return results


class Annotations:
    """Collects the detections for the images of a COCO file."""

    def __init__(self, path: PathLike, class_names: Sequence[str]) -> None:
        try:
            from pycocotools.coco import COCO
        except ImportError as error:
            raise OrtopsError("mAP needs pycocotools: install ortops with its `coco` extra") from error
        self.path, self.class_names = path, class_names
        self.files: dict[str, list[tuple[tuple[str, ...], Any]]] = defaultdict(list)
        self.truth = COCO()
        try:
            self._load(json.loads(Path(path).read_bytes()))
        except RecursionError:
            limit = sys.getrecursionlimit()
            raise OrtopsError(f"cannot read {path}: it is nested about {limit} levels deep or more") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise OrtopsError(f"cannot read {path} as COCO annotations: {error!r}") from error
        self.found: dict[Any, tuple[Results, Results]] = {}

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
            if "keypoints" in note:
                note.setdefault("num_keypoints", int(np.count_nonzero(note["keypoints"][2::3])))
        for category in dataset["categories"]:
            category["id"] = int(category["id"])  # As text, it would equal no label.
        self.truth.dataset = {"info": {}} | dataset
        with redirect_stdout(io.StringIO()):
            self.truth.createIndex()
        self.categories = {category["id"]: category.get("name") for category in dataset["categories"]}
        for image in dataset["images"]:
            file = PurePosixPath(image["file_name"].replace("\\", "/"))
            self.files[file.stem].append((file.parent.parts, image["id"]))

    def add(self, result: InputResult) -> None:
        if not result.files and len(result.images) > 1:
            raise OrtopsError(f"mAP needs each image in a file of its own; see {result.name}")
        for position, file in enumerate(result.files or [result.name]):
            if (image_id := self._image_id(Path(file))) in self.found:
                raise OrtopsError(f"mAP needs each image once; see {file}")
            self.found[image_id] = (
                result.predictions[position] if position < len(result.predictions) else ([], [])
            )

    def accuracy(self) -> Accuracy:
        """Classes are numbered in several ways. Takes the one under which the reference does best."""
        results = [result for sides in self.found.values() for side in sides for result in side]
        if not results:
            raise OrtopsError("there is no mAP, since neither model detects anything on these inputs")
        notes = [note for image in self.found for note in self.truth.imgToAnns[image]]
        if not notes:
            raise OrtopsError(f"there is no mAP, since {self.path} has no annotation for these inputs")
        kinds = [
            kind
            for kind, name in _FIELDS.items()
            if name in results[0] and all(note.get(name) for note in notes)
        ]
        if not kinds:
            raise OrtopsError(f"the model gives only masks, and not every annotation in {self.path} has one")
        numberings = self._numberings()
        reference = {name: self._evaluate(1, numbering, kinds[0]) for name, numbering in numberings.items()}
        best = max(reference, key=lambda name: reference[name].map)

        def measure(kind: str, others: list[Accuracy]) -> Accuracy:
            theirs = reference[best] if kind == kinds[0] else self._evaluate(1, numberings[best], kind)
            return Accuracy(
                self._evaluate(0, numberings[best], kind), theirs, len(self.found), best, kind, others
            )

        return measure(kinds[0], [measure(kind, []) for kind in kinds[1:]])

    def _numberings(self) -> dict[str, dict[int, int]]:
        """Each way from a model's label to a category, unless an earlier one is the same."""
        ids = {name: category for category, name in self.categories.items()}
        ways = {
            "the model's class names": {
                n: ids[name] for n, name in enumerate(self.class_names) if name in ids
            },
            "category ids": {category: category for category in self.categories},
            "positions in the sorted categories": dict(enumerate(sorted(self.categories))),
            "positions in the file's categories": dict(enumerate(self.categories)),
        }
        return {
            name: way for n, (name, way) in enumerate(ways.items()) if way and way not in [*ways.values()][:n]
        }

    def _image_id(self, file: Path) -> Any:
        entries = self.files.get(file.stem, [])
        if len(entries) > 1:
            folders = file.absolute().parent.parts
            entries = [(parts, id) for parts, id in entries if parts and folders[-len(parts) :] == parts]
        if len(entries) != 1:
            raise OrtopsError(f"{self.path} does not list exactly one image named like {file}")
        return entries[0][1]

    def _evaluate(self, side: int, categories: dict[int, int], kind: str) -> Precision:
        from pycocotools.cocoeval import COCOeval

        name = _FIELDS[kind]
        results = [
            {
                "image_id": image,
                "category_id": categories[each["category_id"]],
                "score": each["score"],
                name: each[name],
            }
            for image in sorted(self.found)
            for each in self.found[image][side]
            if each["category_id"] in categories
        ]
        if not results:
            return Precision(0.0, 0.0)
        with redirect_stdout(io.StringIO()), blaming(f"cannot measure the mAP of {name} against {self.path}"):
            evaluation = COCOeval(self.truth, self.truth.loadRes(results), kind)
            evaluation.params.imgIds = sorted(self.found)
            if kind == "keypoints":
                evaluation.params.kpt_oks_sigmas = sigmas(len(results[0][name]) // 3)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        # pycocotools gives -1 where no annotation counts, as when all are crowds.
        return Precision(*(max(float(value), 0.0) for value in evaluation.stats[:2]))

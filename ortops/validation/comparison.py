"""Comparing both models on one input."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

import numpy as np

from ortops.errors import OrtopsError
from ortops.inputs import InputReader, Run, Sample
from ortops.validation import coco
from ortops.validation.detections import Detections
from ortops.validation.excuses import excuse_by_outputs
from ortops.validation.frames import Frames
from ortops.validation.matching import Matching, match
from ortops.validation.onnx_model import OnnxModel
from ortops.validation.reading.layout import Outputs
from ortops.validation.reading.readings import OutputReader, Readings
from ortops.validation.reading.tables import Reading, Table
from ortops.validation.references.base import Reference
from ortops.validation.reruns import Reruns
from ortops.validation.results import InputResult, summarise
from ortops.validation.settings import Criteria, Cuts, Tolerances
from ortops.validation.tensors import describe_difference, is_float, output_error


@dataclass(frozen=True)
class Comparison:
    """Everything needed to judge an input, here or on a Ray worker."""

    candidate: OnnxModel
    reference: Reference
    input_reader: InputReader
    output_reader: OutputReader
    tolerances: Tolerances
    cuts: Cuts
    ignored: Collection[str]
    reruns: Reruns
    measures_map: bool
    class_names: tuple[Sequence[str], Sequence[str]]
    """Those in the metadata of the model and of the reference."""

    def __call__(self, index: int, run: Run) -> InputResult:
        sample = self.input_reader.read(run)
        name, files = str(sample.path or f"input {index}"), [str(each.path) for each in sample.placements]
        want = self._kept(self.reference.outputs(sample, index))
        try:
            got = self._kept(self.candidate.run(sample.feeds))
        except Exception as error:
            return InputResult(
                index, name, problems=[f"the model failed where the reference did not: {error}"]
            )
        with np.errstate(all="ignore"):  # Outputs may hold NaN and infinity.
            ways = self.output_reader.readings(got, want, Frames(sample))
            self._refuse_idle_options(ways, want)
            results = [InputResult(index, name, files=files, problems=self._renamed_classes()) for _ in ways]
            for result, way in zip(results, ways, strict=True):
                self._compare(result, way, got, want, sample, self.measures_map and way is ways[0])
        if len({bool(result.failures) for result in results}) > 1:
            results[0].ambiguity = list(map(_verdict_of, results, ways))
        return results[0]

    def _renamed_classes(self) -> list[str]:
        """The same label then means another thing to the user. A file without names contradicts nothing."""
        pairs = enumerate(zip(*self.class_names, strict=False))
        return [f"the metadata calls label {n} {a!r}, against {b!r}" for n, (a, b) in pairs if a != b][:1]

    def _kept(self, outputs: Outputs) -> Outputs:
        return {name: array for name, array in outputs.items() if name not in self.ignored}

    def _refuse_idle_options(self, ways: list[Readings], want: Outputs) -> None:
        readings = [reading for way in ways for reading in way]
        if self.measures_map and not readings:
            raise OrtopsError("mAP needs detections, and none were recognised in the outputs: name them")
        for_lists = {"nms-threshold": self.cuts.overlaps, "top-k": self.cuts.top_k}
        for_detections: dict[str, object] = {"score-threshold": self.cuts.scores, **for_lists}
        for_detections |= {
            name.replace("_", "-"): True for name in self.tolerances.chosen if name != "tensor"
        }
        has_tensors = any(
            want.keys() - {name for each in way for name in each.layout.outputs} for way in ways
        )
        has_tensors |= any({"_", "coefficient"} & set(reading.layout.columns) for reading in readings)
        for options, applies, reason in (
            (for_detections, readings, "the outputs are compared as tensors, not as detections"),
            (
                for_lists,
                any(each.layout.rows == "list" for each in readings),
                "anchors are compared in place",
            ),
            (
                {"tensor-tolerance": "tensor" in self.tolerances.chosen},
                has_tensors,
                "all outputs hold detections",
            ),
        ):
            if not applies and (idle := [name for name, is_given in options.items() if is_given]):
                raise OrtopsError(f"the option {idle[0]} has no effect: {reason}")

    def _compare(
        self, result: InputResult, way: Readings, got: Outputs, want: Outputs, sample: Sample, predicts: bool
    ) -> None:
        for reading in way:
            self._compare_detections(result, reading, got, want, Frames(sample, len(result.images)), predicts)
        result.reading = " | ".join(map(str, way)) or None
        read = {name for reading in way for name in reading.outputs}
        if not self.tolerances.iou:  # Otherwise prototypes are judged by the masks that they make.
            read -= {reading.layout.masks for reading in way if "coefficient" in reading.layout.columns}
        for name in want:
            if name not in read:
                self._compare_tensor(result, name, got[name], want[name])

    def _compare_detections(
        self,
        result: InputResult,
        reading: Reading,
        got: Outputs,
        want: Outputs,
        frames: Frames,
        predicts: bool,
    ) -> None:
        theirs = Table(reading, want, frames)
        criteria = Criteria(self.tolerances, self.cuts, reading.layout.rows == "anchors", reading.is_filtered)
        match_images = partial(_match_images, theirs.images, criteria)
        try:
            ours = Table(reading, got, frames)
            result.problems += _differences_in_form(ours, theirs)
        except OrtopsError as error:
            result.problems.append(f"the model's detections cannot be read as the reference's are: {error}")
            images = match_images([], self.tolerances)
        else:
            images = match_images(ours.images, self.tolerances)
            self._compare_padding(result, ours, theirs)
            self.reruns.excuse(
                images,
                frames.sample.feeds,
                lambda outputs, narrower: match_images(Table(reading, outputs, frames).images, narrower),
            )
        # A batch of a fixed size is filled up with copies, which count only if they fail.
        files = len(frames.sample.placements) - frames.first
        while len(images) > max(files, 0) and frames.repeats_images and not images[-1].fails.any():
            images.pop()
        for position, image in enumerate(images):
            padding = 0 if position else int(theirs.is_padding.sum())
            result.images.append(summarise(image, frames[position], padding))
            if predicts:
                result.predictions.append(coco.predictions_of(image, frames[position]))

    def _compare_padding(self, result: InputResult, ours: Table, theirs: Table) -> None:
        """That an output has an entry for each row is a guess, so its entries at the padding count too."""
        if ours.shape == theirs.shape and (padding := ours.is_padding & theirs.is_padding).any():
            for name in theirs.reading.attached:
                self._compare_tensor(result, name, ours.entries(name)[padding], theirs.entries(name)[padding])

    def _compare_tensor(self, result: InputResult, name: str, got: np.ndarray, want: np.ndarray) -> None:
        error = output_error(got, want, self.tolerances.is_noisy)
        if error > self.tolerances.tensor:
            result.problems.append(f"output {name!r}: {describe_difference(got, want, error)}")
        if error or (np.nan_to_num(want.astype(np.float64)) if is_float(want) else want.astype(bool)).any():
            result.tensor_errors[name] = error


def _match_images(
    theirs: list[Detections], criteria: Criteria, ours: list[Detections], tolerances: Tolerances
) -> list[Matching]:
    images = []
    for sides in zip_longest(ours, theirs, fillvalue=theirs[0][np.empty(0, int)]):
        is_comparable = len(sides[0]) == len(sides[1]) or not criteria.in_place
        candidate, reference = sides if is_comparable else (side[np.empty(0, int)] for side in sides)
        images.append(match(candidate, reference, replace(criteria, tolerances=tolerances)))
        excuse_by_outputs(images[-1])
    return images


def _differences_in_form(ours: Table, theirs: Table) -> list[str]:
    """What differs besides the rows themselves."""
    problems, layout = [], theirs.layout
    has_fixed_images = "image" not in layout.columns  # An image without a row is not seen in such a column.
    if has_fixed_images and len(ours.images) != len(theirs.images) and ours.size and theirs.size:
        problems.append(f"the model gives {len(ours.images)} images, and the reference {len(theirs.images)}")
    if layout.rows == "anchors" and ours.shape != theirs.shape:
        problems.append(f"anchors of shape {list(ours.shape)} against {list(theirs.shape)}")
    if ours.miscounts != theirs.miscounts:
        counts = (table.outputs[layout.counts or ""].ravel().tolist() for table in (ours, theirs))
        problems.append(f"output {layout.counts!r}: {' against '.join(map(str, counts))}")
    ours.images  # noqa: B018  (It raises if the masks or keypoints do not fit.)
    return problems


def _verdict_of(result: InputResult, way: Readings) -> str:
    is_nameable = len(way) == 1 and way[0].trusts_padding and not isinstance(way[0].layout.boxes, tuple)
    options = f" ({way[0].layout.options})" if is_nameable else ""
    return f"{'FAIL' if result.failures else 'PASS'} as {result.reading}{options}"

"""Comparing both models on one input."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import Literal

import numpy as np

from ortops.errors import OrtopsError
from ortops.inputs import InputReader, Sample, Source
from ortops.validation.frames import Frame
from ortops.validation.layouts import MOST_DETECTIONS, Detections, Layout, Outputs
from ortops.validation.matching import ImageResult, match
from ortops.validation.onnx_model import OnnxModel
from ortops.validation.recognition import recognise
from ortops.validation.references.base import Reference
from ortops.validation.settings import Cuts, Tolerances
from ortops.validation.tensors import describe_difference, is_float, relative_error
from ortops.validation.ties import TieBreaker

LayoutChoice = Layout | Literal["auto", "tensors"]

_NONE = Detections(np.empty((0, 4)), np.empty(0), np.empty(0), np.empty(0, int))
# Coordinates from 0 to 1 overshoot where a model does not clip its boxes.
_LARGEST_RELATIVE_COORDINATE = 2


@dataclass
class InputResult:
    """The outcome of one run, which may hold a batch of images."""

    index: int
    name: str
    reading: str | None = None
    images: list[ImageResult] = field(default_factory=list)
    tensor_errors: dict[str, float] = field(default_factory=dict)
    """For each output compared as a tensor, unless it was empty or all NaN on both sides."""
    problems: list[str] = field(default_factory=list)
    """The failures other than those of single detections."""

    @property
    def failures(self) -> int:
        return len(self.problems) + sum(image.failures for image in self.images)

    @cached_property
    def severity(self) -> tuple[float, ...]:
        borderline = sum(n for image in self.images for kind, n in image.counts.items() if kind.is_borderline)
        box_error = max((image.errors[1] for image in self.images), default=0)
        detected = any(image.matches for image in self.images)
        return (
            self.failures,
            borderline,
            box_error,
            detected,
            max(self.tensor_errors.values(), default=0),
            -self.index,
        )


@dataclass(frozen=True)
class Comparison:
    """Everything needed to judge an input, here or on a Ray worker."""

    candidate: OnnxModel
    reference: Reference
    reader: InputReader
    layout: LayoutChoice
    tolerances: Tolerances
    cuts: Cuts
    ties: TieBreaker

    def __call__(self, index: int, source: Source) -> InputResult:
        sample = self.reader.read(source)
        result = InputResult(index, str(sample.path or f"input {index}"))
        want = self.reference.outputs(sample, index)
        try:
            got = self.candidate.run(sample.feeds)
        except Exception as error:
            result.problems.append(f"the model failed where the reference did not: {error}")
            return result
        layout = self._layout(got, want)
        if layout:
            self._compare_detections(result, layout, got, want, sample)
        for name in want:
            if not (layout and name in layout.outputs):
                self._compare_tensor(result, name, layout, got, want)
        return result

    def _layout(self, got: Outputs, want: Outputs) -> Layout | None:
        if isinstance(self.layout, Layout):
            return self.layout
        if self.layout == "tensors":
            return None
        layout = recognise(want)
        # Every order of columns fits a reference that found nothing.
        if layout and not any(map(len, layout.read(want))):
            return recognise(got) or layout
        return layout

    def _compare_detections(
        self, result: InputResult, layout: Layout, got: Outputs, want: Outputs, sample: Sample
    ) -> None:
        theirs = layout.read(want)
        try:
            ours = layout.read(got)
        except OrtopsError as error:
            result.problems.append(f"the model's detections cannot be read as the reference's are: {error}")
            ours = []
        telling = np.concatenate(
            [each.boxes for each in (theirs if any(map(len, theirs)) else ours + theirs)]
        )
        relative = len(telling) and not (np.abs(telling) > _LARGEST_RELATIVE_COORDINATE).any()
        result.reading = f"{layout}; coordinates from 0 to 1" if relative else str(layout)
        frame = Frame(sample)
        match_images = partial(self._match_images, frame, frame.unit if relative else 1, theirs)
        result.images = self.ties.excuse(
            match_images(ours, self.tolerances),
            sample.feeds,
            lambda outputs, tolerances: match_images(layout.read(outputs), tolerances),
        )

    def _match_images(
        self,
        frame: Frame,
        unit: np.ndarray | int,
        theirs: list[Detections],
        ours: list[Detections],
        tolerances: Tolerances,
    ) -> list[ImageResult]:
        images = []
        for position, sides in enumerate(zip_longest(ours, theirs, fillvalue=_NONE)):
            a, b = (self._prepare(side, unit) for side in sides)
            images.append(ImageResult(a, b, match(a, b, tolerances, self.cuts), frame.to_picture(position)))
        return images

    def _prepare(self, detections: Detections, unit: np.ndarray | int) -> Detections:
        if self.tolerances.min_score:
            detections = detections[(detections.scores >= self.tolerances.min_score) | ~detections.finite]
        if len(detections) > MOST_DETECTIONS:
            raise OrtopsError(
                f"an image has {len(detections):,} detections, and at most {MOST_DETECTIONS:,} can be "
                "matched: set a minimum score, or compare the outputs as tensors"
            )
        return replace(detections, boxes=detections.boxes * unit)

    def _compare_tensor(
        self, result: InputResult, name: str, layout: Layout | None, got: Outputs, want: Outputs
    ) -> None:
        a, b = got[name], want[name]
        if layout and result.images:
            # Masks and key points have a row for each detection, and follow their boxes.
            ours, theirs = layout.rows_of(name, got), layout.rows_of(name, want)
            if ours is not None and theirs is not None:
                pairs = [image.equal_pairs for image in result.images]
                a = ours[np.concatenate([candidate.rows for candidate, _ in pairs])]
                b = theirs[np.concatenate([reference.rows for _, reference in pairs])]
        error = relative_error(a, b)
        if error > self.tolerances.tensor:
            result.problems.append(f"output {name!r}: {describe_difference(a, b)}")
        if error or (b.size and not (is_float(b) and np.isnan(b).all())):
            result.tensor_errors[name] = error

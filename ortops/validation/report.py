"""The outcome of a validation, as data, text and JSON."""

import copy
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ortops.graph.files import PathLike, replacing
from ortops.inputs import InputReader, Source
from ortops.validation.coco import Accuracy
from ortops.validation.comparison import InputResult
from ortops.validation.layouts import Detections
from ortops.validation.matching import Kind
from ortops.validation.settings import Cuts, Tolerances
from ortops.validation.tracing import Trace

KEPT_INPUTS = 20
_LISTED_FAILURES = 8


@dataclass(repr=False)
class Report:
    """Totals over all inputs, and the worst inputs in full. True if the validation passed."""

    candidate: str
    reference: str
    tolerances: Tolerances
    cuts: Cuts
    reader: InputReader
    inputs: int = 0
    failed_inputs: int = 0
    images: int = 0
    counts: Counter[Kind] = field(default_factory=Counter)
    score_error: float = 0.0
    """The largest between matched detections, as is `box_error`, in pixels."""
    box_error: float = 0.0
    tensor_errors: dict[str, float] = field(default_factory=dict)
    worst: list[InputResult] = field(default_factory=list)
    sources: dict[int, Source] = field(default_factory=dict)
    """Those of `worst`, by index."""
    trace: Trace | None = None
    accuracy: Accuracy | None = None
    _readings: dict[str, bool] = field(default_factory=dict)

    def add(self, result: InputResult, source: Source) -> None:
        """The report is the same in whatever order results arrive."""
        self.inputs += 1
        self.failed_inputs += result.failures > 0
        self.images += len(result.images)
        for image in result.images:
            self.counts += image.counts
            self.score_error, self.box_error = map(max, (self.score_error, self.box_error), image.errors)
        for name, error in result.tensor_errors.items():
            self.tensor_errors[name] = max(error, self.tensor_errors.get(name, 0.0))
        if result.reading:
            detected = any(image.matches for image in result.images)
            self._readings[result.reading] = detected or self._readings.get(result.reading, False)
        self.worst = sorted([*self.worst, result], key=lambda each: each.severity, reverse=True)[:KEPT_INPUTS]
        # A stream may fill the same arrays again for its next input.
        self.sources = {
            each.index: copy.deepcopy(source) if each is result else self.sources[each.index]
            for each in self.worst
        }

    @property
    def readings(self) -> list[str]:
        """How the detections were read. An empty output fits any layout, so it counts only if all were."""
        return sorted(text for text, detected in self._readings.items() if detected) or sorted(self._readings)

    @property
    def verdict(self) -> Literal["pass", "fail", "nothing compared"]:
        if self.failed_inputs:
            return "fail"
        compared = self.counts[Kind.MATCHED] if self._readings else self.tensor_errors
        return "pass" if compared else "nothing compared"

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def assert_passed(self) -> None:
        """Raises AssertionError with the summary, for use in tests."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(self.summary())

    @property
    def headline(self) -> str:
        inputs = f"{self.inputs} input{'s' * (self.inputs != 1)}"
        return {
            "pass": f"the models agree on {inputs}",
            "fail": f"the models differ on {self.failed_inputs} of {inputs}",
            "nothing compared": f"{inputs} gave no {'detection' if self._readings else 'number'} to compare",
        }[self.verdict]

    def facts(self) -> Iterator[tuple[str, str]]:
        yield "model", self.candidate
        yield "reference", self.reference
        for reading in self.readings or ["tensors; no detections recognised"]:
            yield "read as", reading
        found = {kind: f"{self.counts[kind]} {kind}" for kind in Kind if self.counts[kind]}
        if found:
            failures = [text for kind, text in found.items() if kind.is_failure]
            yield "detections", ", ".join([f"{self.counts[Kind.MATCHED]} matched", *failures])
        if borderline := [text for kind, text in found.items() if kind.is_borderline]:
            yield "borderline", ", ".join(borderline)
        if self.counts[Kind.MATCHED]:
            yield "matched within", f"{self.score_error:.2g} in score, {self.box_error:.2g} px"
        if self.tensor_errors:
            error, name = max((error, name) for name, error in self.tensor_errors.items())
            count = len(self.tensor_errors)
            yield "tensors", f"{count} compared, largest relative error {error:.2g} in {name!r}"
        if self.accuracy:
            yield "mAP", str(self.accuracy)
        if any(image.may_be_tied for result in self.worst[:1] for image in result.images):
            yield "not ruled out", "a tie between overlapping boxes, of which suppression keeps either"
        if self.trace:
            yield "first to differ", str(self.trace)

    def summary(self) -> str:
        lines = [f"{self.verdict.upper()}: {self.headline}"]
        lines += [f"  {title:<16} {text}" for title, text in self.facts()]
        if self.failed_inputs:
            failures = list(_failures(self.worst[0]))
            lines += [f"Worst: {self.worst[0].name}", *(f"  {text}" for text in failures[:_LISTED_FAILURES])]
            if len(failures) > _LISTED_FAILURES:
                lines.append(f"  and {len(failures) - _LISTED_FAILURES} more")
        # A name must not move the terminal's cursor, or start a line of its own.
        return "\n".join("".join(each if each.isprintable() else "?" for each in line) for line in lines)

    __str__ = __repr__ = summary

    def to_json(self) -> str:
        """Strict JSON, in which null stands for a number that is not finite."""
        document = {
            "verdict": self.verdict,
            "model": self.candidate,
            "reference": self.reference,
            "inputs": self.inputs,
            "failed_inputs": self.failed_inputs,
            "images": self.images,
            "readings": self.readings,
            "tolerances": asdict(self.tolerances),
            "thresholds": asdict(self.cuts),
            "detections": {kind.name.lower(): self.counts[kind] for kind in Kind},
            "score_error": self.score_error,
            "box_error": self.box_error,
            "tensor_errors": dict(sorted(self.tensor_errors.items())),
            "accuracy": self.accuracy and asdict(self.accuracy),
            "trace": self.trace and asdict(self.trace),
            "worst": [_input_json(result) for result in self.worst],
        }
        return json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: None), indent=2)

    def save_html(self, path: PathLike, class_names: Sequence[str] = ()) -> None:
        """Writes one page that needs no other file. Image files are read again for it."""
        from ortops.validation.page import render

        with replacing(path) as draft:
            draft.write_text(render(self, class_names), encoding="utf-8", errors="replace")


def describe(detections: Detections, index: int | None, class_names: Sequence[str] = ()) -> str:
    if index is None:
        return ""
    label = detections.labels[index]
    name = class_names[int(label)] if 0 <= label < len(class_names) else f"label {label:g}"
    corners = ", ".join(f"{value:.2f}" for value in detections.boxes[index])
    return f"{name} at {detections.scores[index]:.4f} [{corners}]"


def _failures(result: InputResult) -> Iterator[str]:
    yield from result.problems
    for position, image in enumerate(result.images):
        where = f"image {position}: " * (len(result.images) > 1)
        for each in image.matches:
            if each.kind.is_failure:
                sides = describe(image.candidate, each.candidate), describe(image.reference, each.reference)
                yield f"{where}{each.kind}: {' against '.join(filter(None, sides))}"


def _input_json(result: InputResult) -> dict[str, Any]:
    unmatched = [
        {
            "image": position,
            "kind": each.kind.name.lower(),
            "model": _detection_json(image.candidate, each.candidate),
            "reference": _detection_json(image.reference, each.reference),
        }
        for position, image in enumerate(result.images)
        for each in image.matches
        if each.kind != Kind.MATCHED
    ]
    return {
        "input": result.name,
        "failures": result.failures,
        "problems": result.problems,
        "unmatched": unmatched,
    }


def _detection_json(detections: Detections, index: int | None) -> dict[str, Any] | None:
    if index is None:
        return None
    label = float(detections.labels[index])
    return {
        "label": int(label) if label.is_integer() else label,
        "score": float(detections.scores[index]),
        "box": detections.boxes[index].tolist(),
    }

"""The outcome of a validation, as data and as text."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ortops.inputs import InputReader, Run
from ortops.validation.coco import Accuracy
from ortops.validation.kinds import Kind
from ortops.validation.results import InputResult
from ortops.validation.settings import DETECTION_SCORE, Cuts, Tolerances
from ortops.validation.tracing import Trace

Verdict = Literal["pass", "fail", "ambiguous", "nothing compared"]

KEPT_INPUTS = 20
_LISTED_FAILURES = 8
_ERRORS = {
    "score": "{:.2g} in score",
    "box": "{:.2g} px",
    "mask": "{:.2g} of a perfect mask IoU",
    "keypoints": "{:.2g} of a perfect OKS",
}


@dataclass(repr=False)
class Findings:
    """Totals over all inputs, and the worst inputs in full. True if the validation passed."""

    candidate: str
    reference: str
    tolerances: Tolerances
    cuts: Cuts
    ignored: Collection[str]
    class_names: Sequence[str]
    reader: InputReader
    inputs: int = 0
    failed_inputs: int = 0
    """Those with any difference. A lower precision allows for a few, as `Tolerances.share` says."""
    ambiguous_inputs: int = 0
    images: int = 0
    counts: Counter[Kind] = field(default_factory=Counter)
    other_rows: Counter[str] = field(default_factory=Counter)
    """As in `ImageResult`."""
    errors: dict[str, float] = field(default_factory=dict)
    """As in `ImageResult`."""
    causes: set[str] = field(default_factory=set)
    """The cuts at which borderline boxes sit."""
    tensor_errors: dict[str, float] = field(default_factory=dict)
    worst: list[InputResult] = field(default_factory=list)
    sources: dict[int, Run] = field(default_factory=dict)
    """Those of `worst`, by index."""
    trace: Trace | None = None
    accuracy: Accuracy | None = None
    _readings: dict[str, bool] = field(default_factory=dict)
    _has_problems: bool = False
    _ambiguous: InputResult | None = None

    def add(self, result: InputResult, source: Run) -> None:
        """The report is the same in whatever order results arrive."""
        self.inputs += 1
        self.images += len(result.images)
        if result.ambiguity:
            self.ambiguous_inputs += 1
            self._ambiguous = min(result, self._ambiguous or result, key=lambda each: each.index)
        else:
            self._add_to_totals(result)
        if result.reading:
            detected = any(image.matches for image in result.images)
            self._readings[result.reading] = detected or self._readings.get(result.reading, False)
        self.worst = sorted([*self.worst, result], key=lambda each: each.severity, reverse=True)[:KEPT_INPUTS]
        # A stream may fill the same arrays again for its next input.
        self.sources = {
            each.index: copy.deepcopy(source) if each is result else self.sources[each.index]
            for each in self.worst
        }

    def _add_to_totals(self, result: InputResult) -> None:
        self.failed_inputs += result.failures > 0
        self._has_problems |= bool(result.problems)
        _keep_largest(self.tensor_errors, result.tensor_errors)
        for image in result.images:
            self.counts += image.counts
            self.other_rows += image.other_rows
            self.causes |= {each.cause for each in image.matches if each.cause}
            _keep_largest(self.errors, image.errors)

    @property
    def readings(self) -> list[str]:
        """How the detections were read. An empty output fits any layout, so it counts only if all were."""
        return sorted(text for text, detected in self._readings.items() if detected) or sorted(self._readings)

    @property
    def differing(self) -> int:
        """The number of detections that fail."""
        return sum(count for kind, count in self.counts.items() if kind.is_failure)

    @property
    def verdict(self) -> Verdict:
        allowed = self.tolerances.share * (self.counts[Kind.MATCHED] + self.differing)
        if self._has_problems or self.counts[Kind.NOT_FINITE] or self.differing > allowed:
            return "fail"
        if self.ambiguous_inputs:
            return "ambiguous"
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
        allowance = f", but for {self.differing} of {self.counts[Kind.MATCHED] + self.differing} detections"
        return {
            "pass": f"the models agree on {inputs}{allowance if self.differing else ''}",
            "fail": f"the models differ on {self.failed_inputs} of {inputs}",
            "ambiguous": f"on {self.ambiguous_inputs} of {inputs} the verdict depends on the reading",
            "nothing compared": f"{inputs} gave no {'detection' if self._readings else 'number'} to compare",
        }[self.verdict]

    def facts(self) -> Iterator[tuple[str, str]]:
        yield "model", self.candidate
        yield "reference", self.reference
        for reading in self.readings or ["tensors; no detections recognised"]:
            yield "read as", reading
        yield "tolerances", self._tolerances_text
        yield from self._detection_facts()
        if self.tensor_errors:
            error, name = max((error, name) for name, error in self.tensor_errors.items())
            count = len(self.tensor_errors)
            yield "tensors", f"{count} compared, largest relative error {error:.2g} in {name!r}"
        ignored = [f"output {name!r}" for name in self.ignored]
        if self.other_rows["ignored"]:
            ignored.append(
                f"{self.other_rows['ignored']:,} rows under {self.tolerances.min_score:g} on both sides"
            )
        if ignored:
            yield "ignored", ", ".join(ignored)
        for each in [self.accuracy, *self.accuracy.others] if self.accuracy else []:
            yield {"bbox": "mAP", "segm": "mask mAP", "keypoints": "keypoint mAP"}[each.shapes], str(each)
        for text in self._ambiguous.ambiguity if self._ambiguous else []:
            yield "one way", text
        if self.verdict == "nothing compared" and self.other_rows["agreeing"] + self.other_rows["ignored"]:
            least = self.tolerances.min_score or min(self.cuts.scores, default=DETECTION_SCORE)
            yield "to check", f"no score reaches {least:g}: are the preprocessing options right?"
        if self.trace:
            yield "first to differ", str(self.trace)

    def _detection_facts(self) -> Iterator[tuple[str, str]]:
        found = {kind: f"{self.counts[kind]} {kind}" for kind in Kind if self.counts[kind]}
        if found:
            failures = [text for kind, text in found.items() if kind.is_failure]
            yield "detections", ", ".join([f"{self.counts[Kind.MATCHED]} matched", *failures])
        if borderline := [text for kind, text in found.items() if kind.is_borderline]:
            yield "borderline", f"{', '.join(borderline)}: {'; '.join(sorted(self.causes))}"
        if self.errors:
            parts = (text.format(self.errors[name]) for name, text in _ERRORS.items() if name in self.errors)
            yield "matched within", ", ".join(parts)
        words = {"agreeing": "agree", "differing": "differ", "padding": "are padding"}
        if rows := [
            f"{self.other_rows[key]:,} {word}" for key, word in words.items() if self.other_rows[key]
        ]:
            yield "other rows", ", ".join(rows)

    @property
    def _tolerances_text(self) -> str:
        allowed, parts = self.tolerances, []
        if self._readings:
            parts += [f"{allowed.score:g} in score", f"{allowed.box:g} px"]
            parts[-1] += f" or IoU {allowed.iou:g}" if allowed.iou else ""
        parts.append(f"{allowed.tensor:g} in tensors")
        if self._readings and allowed.share:
            parts.append(f"{allowed.share:.3%} of the detections may differ".replace(".000", ""))
        return f"{', '.join(parts)} ({'yours' if allowed.chosen else allowed.precision})"

    def summary(self) -> str:
        lines = [f"{self.verdict.upper()}: {self.headline}"]
        lines += [f"  {title:<16} {text}" for title, text in self.facts()]
        if self.failed_inputs:
            failures = list(self._failures(self.worst[0]))
            lines += [f"Worst: {self.worst[0].name}", *(f"  {text}" for text in failures[:_LISTED_FAILURES])]
            if len(failures) > _LISTED_FAILURES:
                lines.append(f"  and {len(failures) - _LISTED_FAILURES} more")
        # A name must not move the terminal's cursor, or start a line of its own.
        return "\n".join("".join(each if each.isprintable() else "?" for each in line) for line in lines)

    __str__ = __repr__ = summary

    def _failures(self, result: InputResult) -> Iterator[str]:
        yield from result.problems
        for position, image in enumerate(result.images):
            where = f"{result.title_of(position)}: " if len(result.images) > 1 else ""
            for each in image.matches:
                if each.kind.is_failure:
                    sides = " against ".join(filter(None, image.describe(each, self.class_names)))
                    yield f"{where}{each.kind}: {sides}"


def _keep_largest(totals: dict[str, float], errors: dict[str, float]) -> None:
    for name, error in errors.items():
        totals[name] = max(error, totals.get(name, 0.0))

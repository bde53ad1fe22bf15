"""Whether an int8 model detects what the float model does."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from ortops.errors import OrtopsError
from ortops.graph.files import PathLike
from ortops.inputs import Source
from ortops.validation import Kind, Report, validate


class TooLossy(OrtopsError):
    """No int8 model stays within the tolerances. `report` is that of the most careful one."""

    reason = "the model differs too much even with only its least harmful convolution in int8"

    def __init__(self, report: Report) -> None:
        super().__init__(f"{self.reason}\n{report}")
        self.report = report


class Judge:
    """A draft must pass on the held-out inputs, and must not fail on the others."""

    def __init__(
        self,
        reference: onnx.ModelProto | PathLike,
        calibration: Sequence[Source],
        held_out: Sequence[Source],
        options: Mapping[str, Any],
    ) -> None:
        self._reference = reference if isinstance(reference, onnx.ModelProto) else Path(reference)
        self._options = options
        self._measured, self._others = (held_out, calibration) if held_out else (calibration, [])

    @property
    def is_held_out(self) -> bool:
        return bool(self._others)

    def __call__(self, draft: Path) -> Report:
        report = self._compare(draft, self._measured, annotations=None)
        if _has_no_evidence(report) and self.is_held_out:
            self._measured, self._others = [*self._measured, *self._others], []
            return self(draft)
        if _has_no_evidence(report):
            raise OrtopsError(
                f"the float model {'detects nothing' if report.readings else 'gives only zeros'} on these "
                "inputs, so int8 cannot be judged. Give inputs with objects in them, and check the "
                "preprocessing options: --size, --letterbox, --divide, --mean, --std and --bgr"
            )
        if report.verdict == "ambiguous":
            raise OrtopsError(f"name the outputs that hold the detections, so that int8 is judged\n{report}")
        if report and self._others:
            other = self._compare(draft, self._others, annotations=None)
            return other if other.verdict == "fail" else report
        return report

    def with_accuracy(self, draft: Path, report: Report) -> Report:
        """The draft's report, with mAP if there are annotations."""
        return self._compare(draft, self._measured) if self._options.get("annotations") else report

    def _compare(self, draft: Path, sources: Sequence[Source], **changes: Any) -> Report:
        # As a stream, since a part of the inputs need not hold an image for the preprocessing options.
        report = validate(draft, self._reference, iter(sources), **{**self._options, **changes}, traces=False)
        report.candidate = report.candidate.replace(str(draft), "int8")
        return report


def _has_no_evidence(report: Report) -> bool:
    """Also where the only detections are those that int8 adds."""
    only_added = not report.ambiguous_inputs and set(+report.counts) == {Kind.EXTRA}
    return report.verdict == "nothing compared" or only_added

"""The report as JSON."""

import json
from dataclasses import asdict
from typing import Any

from ortops.validation.detections import Detections
from ortops.validation.geometry import RotatedBoxes
from ortops.validation.kinds import Kind
from ortops.validation.report.findings import Findings
from ortops.validation.results import InputResult


def render(report: Findings) -> str:
    document = {
        "verdict": report.verdict,
        "model": report.candidate,
        "reference": report.reference,
        "inputs": report.inputs,
        "failed_inputs": report.failed_inputs,
        "ambiguous_inputs": report.ambiguous_inputs,
        "images": report.images,
        "readings": report.readings,
        "tolerances": asdict(report.tolerances),
        "thresholds": asdict(report.cuts),
        "ignored_outputs": list(report.ignored),
        "detections": {kind.name.lower(): report.counts[kind] for kind in Kind},
        "other_rows": dict(sorted(report.other_rows.items())),
        **{
            f"{name}_error": error for name, error in sorted(({"score": 0, "box": 0} | report.errors).items())
        },
        "tensor_errors": dict(sorted(report.tensor_errors.items())),
        "accuracy": report.accuracy and asdict(report.accuracy),
        "trace": report.trace and asdict(report.trace),
        "worst": [_input(result) for result in report.worst],
    }
    return json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: None), indent=2)


def _input(result: InputResult) -> dict[str, Any]:
    unmatched = [
        {
            "image": position,
            "kind": each.kind.name.lower(),
            "cause": each.cause or None,
            "model": _detection(image.candidate, each.candidate),
            "reference": _detection(image.reference, each.reference),
        }
        for position, image in enumerate(result.images)
        for each in image.matches
        if each.kind != Kind.MATCHED
    ]
    return {
        "input": result.name,
        "failures": result.failures,
        "problems": result.problems,
        "ambiguity": result.ambiguity,
        "unmatched": unmatched,
    }


def _detection(detections: Detections, index: int | None) -> dict[str, Any] | None:
    if index is None:
        return None
    label, first = float(detections.labels[index]), detections.shapes[0]
    return {
        "row": int(detections.rows[index]),
        "label": int(label) if label.is_integer() else label,
        "score": float(detections.scores[index]),
        "box": detections.boxes[index].tolist(),
        **({"rotated_box": first.values[index].tolist()} if isinstance(first, RotatedBoxes) else {}),
    }

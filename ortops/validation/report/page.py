"""The report as one HTML page."""

import base64
import io
import math
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from ortops.inputs.images import open_image
from ortops.validation.frames import Frames
from ortops.validation.kinds import Kind
from ortops.validation.report.findings import KEPT_INPUTS, Findings
from ortops.validation.results import ImageResult, InputResult, Match
from ortops.validation.tracing import Trace

_PICTURE_SIDE = 720
_TABLE_ROWS = 8
_DRAWN_MATCHES = 200
# The plot's decades. An error beyond them, 0 and infinity too, lies on the edge.
_LOWEST, _HIGHEST = -8, 1


def render(report: Findings, class_names: Sequence[str]) -> str:
    template = (
        resources.files("ortops.validation.report").joinpath("page.html.jinja").read_text(encoding="utf-8")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    images = [(result, position) for result in report.worst for position in range(len(result.images))]
    images.sort(key=lambda each: -each[0].images[each[1]].failures)
    return environment.from_string(template).render(
        report=report,
        plot=_plot(report.trace) if report.trace and report.trace.layers else None,
        problems=[(result.name, text) for result in report.worst for text in result.problems],
        cards=[_card(report, result, position, class_names) for result, position in images[:KEPT_INPUTS]],
    )


def _card(report: Findings, result: InputResult, position: int, class_names: Sequence[str]) -> dict[str, Any]:
    image = result.images[position]
    matches = sorted(
        image.matches,
        key=lambda each: (not each.kind.is_failure, not each.kind.is_borderline, -_score(image, each)),
    )
    rows = [_row(image, each, class_names) for each in matches[:_DRAWN_MATCHES]]
    picture, frame = _picture(report, result, position), image.frame
    corners = np.nan_to_num(np.vstack([image.candidate.boxes, image.reference.boxes])[:, 2:], posinf=0)
    title = result.title_of(position)
    return {
        "title": title if result.files else result.name + (f", {title}" if len(result.images) > 1 else ""),
        "counts": [(kind, _status(kind), image.counts[kind]) for kind in Kind if image.counts[kind]],
        "size": picture.size if picture else frame.to_picture(corners).max(axis=0, initial=1) * 1.05,
        "picture": picture and _data_url(picture),
        "transform": "matrix({:.6g} 0 0 {:.6g} {:.6g} {:.6g})".format(*frame.scale, *frame.shift),
        "drawn": rows,
        "listed": rows[:_TABLE_ROWS],
        "unlisted": max(len(matches) - _TABLE_ROWS, 0),
    }


def _picture(report: Findings, result: InputResult, position: int) -> Image.Image | None:
    if result.files:
        return open_image(result.files[position % len(result.files)])
    return Frames(report.reader.read(report.sources[result.index])).picture(position)


def _score(image: ImageResult, match: Match) -> float:
    if match.reference is not None:
        return image.reference.scores[match.reference]
    return image.candidate.scores[match.candidate].item()


def _row(image: ImageResult, match: Match, class_names: Sequence[str]) -> dict[str, Any]:
    model, reference = image.describe(match, class_names)
    sides = (("reference", image.reference, match.reference), ("model", image.candidate, match.candidate))
    paths = [
        (f"{side} {shape.noun}", outline)
        for side, detections, index in sides
        if index is not None
        for shape in detections.shapes
        if (outline := shape.outline(index))
    ]
    return {
        "kind": match.kind,
        "status": _status(match.kind),
        "model": model,
        "reference": reference,
        "paths": paths,
    }


def _status(kind: Kind) -> str:
    return "failure" if kind.is_failure else "borderline" if kind.is_borderline else "matched"


def _data_url(picture: Image.Image) -> str:
    """Shrinks the picture."""
    file = io.BytesIO()
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    Image.fromarray(np.asarray(picture)).save(file, "JPEG", quality=80)  # Without the photo's metadata.
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _plot(trace: Trace) -> dict[str, Any]:
    """Positions from 0 to 1, from the top left."""

    def height(error: float) -> float:
        decade = min(max(math.log10(error or 1e-300), _LOWEST), _HIGHEST)
        return (_HIGHEST - decade) / (_HIGHEST - _LOWEST)

    return {
        "ticks": [
            ("≤" * (decade == _LOWEST) + f"1e{decade}", height(10.0**decade))
            for decade in range(_LOWEST, _HIGHEST + 1, 2)
        ],
        "tolerance": height(trace.tolerance),
        "points": [
            (layer, (index + 0.5) / len(trace.layers), height(layer.own_error), height(layer.total_error))
            for index, layer in enumerate(trace.layers)
        ],
    }

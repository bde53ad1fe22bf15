"""The report as one HTML page."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from ortops.images import open_image
from ortops.inputs import InputReader, Source, is_npz
from ortops.validation.comparison import InputResult
from ortops.validation.frames import Frame
from ortops.validation.matching import ImageResult, Kind, Match
from ortops.validation.report import KEPT_INPUTS, Report, describe
from ortops.validation.tracing import Trace

_PICTURE_SIDE = 720
_TABLE_ROWS = 8
_DRAWN_MATCHES = 200
# The plot's decades. An error beyond them, 0 and infinity too, lies on the edge.
_LOWEST, _HIGHEST = -8, 1


def render(report: Report, class_names: Sequence[str]) -> str:
    template = resources.files("ortops.validation").joinpath("page.html.jinja").read_text(encoding="utf-8")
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


def _card(report: Report, result: InputResult, position: int, class_names: Sequence[str]) -> dict[str, Any]:
    image = result.images[position]
    matches = sorted(
        image.matches,
        key=lambda each: (not each.kind.is_failure, not each.kind.is_borderline, -_score(image, each)),
    )
    rows = [_row(image, each, class_names) for each in matches[:_DRAWN_MATCHES]]
    picture = _picture(report.reader, report.sources[result.index], position)
    corners = [box["corner"] for row in rows for box in row["boxes"]]
    return {
        "title": result.name + f", image {position}" * (len(result.images) > 1),
        "counts": [(kind, _status(kind), image.counts[kind]) for kind in Kind if image.counts[kind]],
        "size": picture.size if picture else np.max([(1, 1), *corners], axis=0) * 1.05,
        "picture": picture and _data_url(picture),
        "drawn": rows,
        "listed": rows[:_TABLE_ROWS],
        "unlisted": max(len(matches) - _TABLE_ROWS, 0),
    }


def _picture(reader: InputReader, source: Source, position: int) -> Image.Image | None:
    if isinstance(source, Mapping) or is_npz(source):
        return Frame(reader.read(source)).picture(position)
    return open_image(source)


def _score(image: ImageResult, match: Match) -> float:
    if match.reference is not None:
        return image.reference.scores[match.reference]
    return image.candidate.scores[match.candidate].item()


def _row(image: ImageResult, match: Match, class_names: Sequence[str]) -> dict[str, Any]:
    row: dict[str, Any] = {"kind": match.kind, "status": _status(match.kind), "boxes": []}
    for side, detections, index in (
        ("reference", image.reference, match.reference),
        ("model", image.candidate, match.candidate),
    ):
        row[side] = describe(detections, index, class_names)
        if index is not None and np.isfinite(detections.boxes[index]).all():
            low, high = np.sort((detections.boxes[index] * image.to_picture).reshape(2, 2), axis=0)
            row["boxes"].append(
                {"side": side, "origin": low.round(2), "size": (high - low).round(2), "corner": high}
            )
    return row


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

"""Drawing detections on a photo."""

import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_COLOURS = ("#ffd400", "#00e0ff", "#7dff4d", "#ff8ad8", "#ff9d3c", "#b9a8ff")


def draw_boxes(photo: Image.Image, boxes: np.ndarray, captions: Sequence[str], zoom: int = 1) -> Image.Image:
    """Gives a copy of the photo, less its metadata, with the first box on top."""
    picture = Image.fromarray(np.asarray(photo)).resize((photo.width * zoom, photo.height * zoom))
    pen = ImageDraw.Draw(picture)
    stroke = max(2, round(max(picture.size) / 300))
    font = ImageFont.load_default(7 * stroke)
    for box, caption, colour in reversed(
        list(zip((boxes * zoom).tolist(), captions, itertools.cycle(_COLOURS), strict=False))
    ):
        pen.rectangle(box, outline=colour, width=stroke)
        width = pen.textlength(caption, font) + 2 * stroke
        left, top = max(min(box[0], picture.width - width), 0), max(box[1] - 9 * stroke, 0)
        pen.rectangle((left, top, left + width, top + 9 * stroke), fill=colour)
        pen.text((left + stroke, top), caption, fill="black", font=font)
    return picture

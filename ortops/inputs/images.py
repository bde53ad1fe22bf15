"""Opening pictures as a viewer shows them."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ortops.errors import OrtopsError, blaming
from ortops.graph.files import PathLike

_FORMATS = ("JPEG", "PNG", "AVIF", "BMP", "GIF", "PPM", "TIFF", "WEBP")
SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".png", ".tif", ".tiff", ".webp"}
    | {".jfif", ".jpe", ".jpeg", ".jpg"}
    | {".pbm", ".pgm", ".pnm", ".ppm"}
)


def open_image(path: PathLike) -> Image.Image:
    """Reads a picture as upright 8-bit RGB, with white behind whatever is transparent."""
    # Given a path, Pillow maps an uncompressed TIFF into memory, and then garbles one that is rotated.
    with blaming(f"cannot read {path} as an image"), Path(path).open("rb") as file:
        stored = Image.open(file, formats=_FORMATS)
        stored.load()
        ImageOps.exif_transpose(stored, in_place=True)
    image: Image.Image = stored
    if image.mode == "F":
        raise OrtopsError(f"cannot read {path} as an image: floating-point pixels have no fixed range")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def encode(image: Image.Image) -> np.ndarray:
    """Gives the bytes of a PNG file, for a model that decodes its input itself."""
    file = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(file, "PNG", compress_level=0)
    return np.frombuffer(file.getvalue(), np.uint8)

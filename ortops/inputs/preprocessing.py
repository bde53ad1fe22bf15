"""How a picture becomes a tensor."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from PIL import Image

from ortops.errors import OrtopsError

Size = tuple[int, int]
"""Height and width."""

_LONGEST_SIDE = 16384
_LETTERBOX_GREY = 114


@dataclass(frozen=True)
class Placement:
    """Where an image file lies in the tensor that was made from it."""

    path: Path
    original: Size
    resized: Size
    padded: Size
    offset: Size
    """The padding above and to the left."""

    @property
    def window(self) -> tuple[slice, slice]:
        (top, left), (height, width) = self.offset, self.resized
        return slice(top, top + height), slice(left, left + width)


@dataclass(frozen=True)
class Preprocessing:
    """From image to tensor: resize, then `(pixel / divide - mean) / std` unless the input is integer."""

    size: Size | None = None
    """Height and width. By default the model's own, from its input or its metadata, else the image's."""
    keep_ratio: bool = False
    """Fit the image inside `size`, and pad at the right and bottom."""
    divide: float = 255.0
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    bgr: bool = False
    """Put blue first. `mean` and `std` are then in that order too."""
    letterbox: bool | None = None
    """Fit the image inside `size`, and pad equally on both sides. By default as the metadata says."""
    fill: int | None = None
    """The grey level of the padding. By default 114 in a letterbox, and otherwise zeros in the tensor."""

    def __post_init__(self) -> None:
        if self.size and not all(0 < side <= _LONGEST_SIDE for side in self.size):
            raise OrtopsError(f"height and width must be from 1 to {_LONGEST_SIDE}, got {self.size}")
        if not np.isfinite([self.divide, *self.mean, *self.std]).all() or 0 in (self.divide, *self.std):
            raise OrtopsError("divide, mean and std must be finite, and divide and std must not be 0")
        if self.fill is not None and self.fill not in range(256):
            raise OrtopsError(f"fill must be a whole number from 0 to 255, got {self.fill}")
        if self.keep_ratio and self.letterbox is not None:
            raise OrtopsError("choose one of keep-ratio, letterbox and stretch")

    @property
    def chosen(self) -> list[str]:
        """The names of the fields that are not at their defaults."""
        return [
            field.name
            for field in fields(self)
            if not np.array_equal(getattr(self, field.name), field.default)  # type: ignore[arg-type]
        ]

    @property
    def pads(self) -> bool:
        return self.keep_ratio or bool(self.letterbox)

    @property
    def padding_level(self) -> int | None:
        return _LETTERBOX_GREY if self.letterbox and self.fill is None else self.fill

    def place(self, path: Path, original: Size, padded: Size) -> Placement:
        resized = padded
        if self.pads:
            factor = min(padded[0] / original[0], padded[1] / original[1])
            resized = max(round(original[0] * factor), 1), max(round(original[1] * factor), 1)
        centred = (padded[0] - resized[0]) // 2, (padded[1] - resized[1]) // 2
        return Placement(path, original, resized, padded, centred if self.letterbox else (0, 0))

    def write(self, image: Image.Image, placement: Placement, planes: np.ndarray) -> None:
        """Writes an image into `planes`, which are zeros of shape `[channels, height, width]`."""
        image = image.resize(placement.resized[::-1], Image.Resampling.BILINEAR)
        bands = (image.convert("L") if len(planes) == 1 else image).split()
        for channel, band in enumerate(reversed(bands) if self.bgr else bands):
            # A table of the 256 levels saves a copy of the image for each step of arithmetic.
            levels: np.ndarray = np.arange(256, dtype=np.uint8)
            if planes.dtype.kind not in "iu":
                divide, mean, std = map(np.float32, (self.divide, self.mean[channel], self.std[channel]))
                levels = (levels / divide - mean) / std
            if self.padding_level is not None:
                planes[channel] = levels[int(self.padding_level)]
            planes[channel][placement.window] = levels[np.asarray(band)]

"""Relating a model's coordinates to the picture that it was given."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from ortops.inputs import ModelInput, Sample

# Stands in for the picture where a model's inputs hold none.
_NOMINAL_SIZE = (1000, 1000)


@dataclass(frozen=True)
class Frame:
    """The coordinates of one image. Each field is a pair (x, y)."""

    extent: np.ndarray
    """The size of the input tensor, in the pixels of the model's outputs."""
    unit: np.ndarray
    """The pixels that a coordinate of 1 stands for, in a model whose coordinates go from 0 to 1."""
    scale: np.ndarray
    shift: np.ndarray
    picture_size: np.ndarray
    """That of the image file, or else of the input tensor."""

    def to_picture(self, points: np.ndarray) -> np.ndarray:
        return points * self.scale + self.shift


@dataclass(frozen=True)
class Frames:
    """Those of each image of a run."""

    sample: Sample
    first: int = 0
    """The position in the batch of what is image 0 here."""

    @cached_property
    def pixels(self) -> np.ndarray | None:
        """The first input shaped like a batch of images, channels last."""
        for name, array in self.sample.feeds.items():
            axis = ModelInput(name, array.dtype, array.shape).channel_axis
            if axis and array.size:
                return np.moveaxis(array if array.ndim == 4 else array[None], axis, -1)
        return None

    @property
    def tensor_size(self) -> tuple[int, int] | None:
        """Height and width."""
        if self.sample.placements:
            return self.sample.placements[0].padded
        return None if self.pixels is None else (self.pixels.shape[1], self.pixels.shape[2])

    @property
    def repeats_images(self) -> bool:
        return self.pixels is not None and 0 < len(self.sample.placements) < len(self.pixels)

    def __getitem__(self, image: int) -> Frame:
        image += self.first
        tensor = np.array((self.tensor_size or _NOMINAL_SIZE)[::-1], float)
        zoom = self._zoom(image, tensor)
        if not self.sample.placements:
            return Frame(tensor * zoom, tensor * zoom, 1 / zoom, np.zeros(2), tensor)
        placement = self.sample.placements[image % len(self.sample.placements)]
        original, resized, offset = np.flip([placement.original, placement.resized, placement.offset], axis=1)
        # Padding is part of the picture, unless a mask says where it starts.
        unit = resized if "pixel_mask" in self.sample.feeds else tensor
        enlarged = original / resized
        return Frame(tensor * zoom, unit * zoom, enlarged / zoom, -offset * enlarged, original)

    def _zoom(self, image: int, tensor: np.ndarray) -> np.ndarray:
        """Output pixels for each pixel of the tensor. Some models undo the resizing themselves."""
        for name in ("scale_factor", "orig_target_sizes"):
            pairs = self.sample.feeds.get(name)
            if pairs is not None and pairs.shape[1:] == (2,) and image < len(pairs) and pairs.min() > 0:
                return (
                    1 / pairs[image, ::-1].astype(float) if name == "scale_factor" else pairs[image] / tensor
                )
        return np.ones(2)

    def picture(self, image: int) -> Image.Image | None:
        """The input tensor, stretched over the visible range."""
        if self.pixels is None or image >= len(self.pixels):
            return None
        pixels = np.nan_to_num(self.pixels[image].astype(np.float32), posinf=0, neginf=0)
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1) * 255
        return Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8))

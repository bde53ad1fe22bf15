"""Relating a model's coordinates to the picture that it was given."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ortops.inputs import ModelInput, Sample

# Stands in for the picture where a model's inputs hold none.
_NOMINAL_SIZE = (1000, 1000)


@dataclass(frozen=True)
class Frame:
    sample: Sample

    @property
    def pixels(self) -> np.ndarray | None:
        """The first input shaped like a batch of images, channels last."""
        for name, array in self.sample.feeds.items():
            axis = ModelInput(name, array.dtype, array.shape).channel_axis
            if axis and array.size:
                return np.moveaxis(array if array.ndim == 4 else array[None], axis, -1)
        return None

    @property
    def unit(self) -> np.ndarray:
        """The pixels that a coordinate of 1 stands for, in a model whose coordinates go from 0 to 1."""
        size = self.sample.resized_size
        # Padding is part of the picture, unless a mask says where it starts.
        if self.pixels is not None and not (size and "pixel_mask" in self.sample.feeds):
            size = self.pixels.shape[1:3]
        return np.tile((size or _NOMINAL_SIZE)[::-1], 2)

    def to_picture(self, image: int) -> np.ndarray:
        """The factors from the model's pixels to those of the image file, or else of `picture`."""
        sample = self.sample
        # A model that takes `scale_factor` has undone the resizing itself.
        undone = sample.feeds.get("scale_factor")
        if sample.original_size and sample.resized_size and undone is None:
            return np.tile(np.divide(sample.original_size, sample.resized_size)[::-1], 2)
        has_factors = undone is not None and undone.shape[1:] == (2,) and image < len(undone)
        if has_factors and not sample.original_size:
            return np.tile(sample.feeds["scale_factor"][image, ::-1], 2)
        return np.ones(4)

    def picture(self, image: int) -> Image.Image | None:
        """The input tensor, stretched over the visible range."""
        if self.pixels is None or image >= len(self.pixels):
            return None
        pixels = np.nan_to_num(self.pixels[image].astype(np.float32), posinf=0, neginf=0)
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1) * 255
        return Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8))

"""Model inputs from `.npz` files, images and folders of either, read one at a time."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from ortops import images
from ortops.errors import OrtopsError, blaming
from ortops.graph.files import PathLike

Feeds = dict[str, np.ndarray]
Source = PathLike | Mapping[str, np.ndarray]
Sources = Source | Iterable[Source]

_SUFFIXES = images.SUFFIXES | {".npz"}


@dataclass(frozen=True)
class Preprocessing:
    """From image to tensor: resize, then `(pixel / divide - mean) / std` unless the input is integer."""

    size: tuple[int, int] | None = None
    """Height and width. By default the model's own where they are fixed, else the image's."""
    keep_ratio: bool = False
    """Fit the image inside `size`, and pad with zeros at the right and bottom."""
    divide: float = 255.0
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    bgr: bool = False
    """Put blue first. `mean` and `std` are then in that order too."""

    def __post_init__(self) -> None:
        if self.size and not all(0 < side <= 16384 for side in self.size):
            raise OrtopsError(f"height and width must be from 1 to 16384, got {self.size}")
        if not np.isfinite([self.divide, *self.mean, *self.std]).all() or 0 in (self.divide, *self.std):
            raise OrtopsError("divide, mean and std must be finite, and divide and std must not be 0")


@dataclass(frozen=True)
class Sample:
    """The inputs of one run. Sizes are (height, width), and known only for an image file."""

    feeds: Feeds
    path: Path | None = None
    original_size: tuple[int, int] | None = None
    resized_size: tuple[int, int] | None = None


@dataclass(frozen=True)
class ModelInput:
    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...] | None
    optional: bool = False

    @property
    def is_encoded_image(self) -> bool:
        return self.dtype == np.uint8 and self.shape == (None,)

    @property
    def channel_axis(self) -> int | None:
        """-3 or -1 if the shape is that of an image or a batch of them."""
        shape = self.shape or ()
        channel_counts = {3: (3,), 4: (3, 1, None)}.get(len(shape), ())
        return next((axis for count in channel_counts for axis in (-3, -1) if shape[axis] == count), None)


class InputReader:
    """Turns one source into the inputs of a model, whose weights need not be loaded."""

    def __init__(self, model: onnx.ModelProto, preprocessing: Preprocessing | None = None) -> None:
        defaults = {tensor.name for tensor in model.graph.initializer}
        self.inputs = [_describe(value, value.name in defaults) for value in model.graph.input]
        self.preprocessing = preprocessing or Preprocessing()

    def read(self, source: Source) -> Sample:
        if isinstance(source, Mapping):
            return Sample(self._select(source, "the given arrays"))
        path = Path(source)
        if is_npz(path):
            return Sample(self._select(load_arrays(path), str(path)), path)
        return self._read_image(path)

    def _select(self, arrays: Mapping[str, np.ndarray], origin: str) -> Feeds:
        feeds = {}
        for wanted in self.inputs:
            key = next((key for key in (f"in:{wanted.name}", wanted.name) if key in arrays), None)
            if key is not None:
                feeds[wanted.name] = _conform(np.asarray(arrays[key]), wanted, origin)
            elif not wanted.optional:
                raise OrtopsError(f"no array for the input {wanted.name!r} in {origin}, only {list(arrays)}")
        return feeds

    def _read_image(self, path: Path) -> Sample:
        required = [each for each in self.inputs if not each.optional]
        target = next((each for each in required if each.is_encoded_image or each.channel_axis), None)
        if target is None:
            raise OrtopsError(f"no input of the model has the shape of an image like {path}: use .npz inputs")
        image = images.open_image(path)
        original = (image.height, image.width)
        padded = self._tensor_size(target, original)
        resized = _fit(original, padded) if self.preprocessing.keep_ratio else padded
        image = image.resize(resized[::-1], Image.Resampling.BILINEAR)
        tensor = images.encode(image) if target.is_encoded_image else self._tensor(image, target, padded)
        arrays = _size_inputs(original, resized, padded) | {target.name: tensor}
        for each in required:
            if each.name not in arrays:
                raise OrtopsError(f"an image cannot supply the model's input {each.name!r}: use .npz inputs")
        feeds = {
            each.name: _conform(arrays[each.name].astype(each.dtype, copy=False), each, str(path))
            for each in required
        }
        return Sample(feeds, path, original, resized)

    def _tensor_size(self, target: ModelInput, original: tuple[int, int]) -> tuple[int, int]:
        if self.preprocessing.size or target.is_encoded_image or target.shape is None:
            return self.preprocessing.size or original
        height, width = target.shape[-2:] if target.channel_axis == -3 else target.shape[-3:-1]
        return height or original[0], width or original[1]

    def _tensor(self, image: Image.Image, target: ModelInput, padded: tuple[int, int]) -> np.ndarray:
        assert target.shape and target.channel_axis
        options = self.preprocessing
        channels = target.shape[target.channel_axis] or 3
        bands = (image.convert("L") if channels == 1 else image).split()
        tensor = np.zeros(
            (channels, *padded) if target.channel_axis == -3 else (*padded, channels), target.dtype
        )
        planes = np.moveaxis(tensor, target.channel_axis, 0)[:, : image.height, : image.width]
        for channel, band in enumerate(reversed(bands) if options.bgr else bands):
            # A table of the 256 levels saves a copy of the image for each step of arithmetic.
            levels: np.ndarray = np.arange(256, dtype=np.uint8)
            if target.dtype.kind not in "iu":
                divide, mean, std = map(
                    np.float32, (options.divide, options.mean[channel], options.std[channel])
                )
                levels = (levels / divide - mean) / std
            planes[channel] = levels[np.asarray(band)]
        return tensor[None] if len(target.shape) == 4 else tensor


def read_inputs(
    model: onnx.ModelProto, inputs: Sources, preprocessing: Preprocessing | None = None
) -> Iterator[Feeds]:
    """Yields what `session.run` takes, once for each `.npz` file, image or dictionary of arrays."""
    reader = InputReader(model, preprocessing)
    return (reader.read(source).feeds for source in find_sources(inputs))


def find_sources(inputs: Sources) -> Iterable[Source]:
    """Replaces each folder by the files below it. Gives a list, unless `inputs` is itself a stream."""
    if isinstance(inputs, str | os.PathLike | Mapping):
        inputs = [inputs]
    found = (source for given in inputs for source in _expand(given))
    return list(found) if isinstance(inputs, list | tuple) else found


def is_npz(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".npz"


def load_arrays(path: PathLike) -> dict[str, np.ndarray]:
    with blaming(f"cannot read {path} as an .npz file of arrays"), Path(path).open("rb") as file:
        return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))


def _expand(source: Source) -> list[Source]:
    if isinstance(source, Mapping):
        return [dict(source)]  # An open `.npz` file can be neither copied nor sent to a worker.
    if not isinstance(source, str | os.PathLike):
        raise OrtopsError(f"an input must be a path or a dictionary of arrays, got {type(source).__name__}")
    path = Path(source)
    if not path.exists():
        raise OrtopsError(f"the input {path} does not exist")
    if not path.is_dir():
        return [path]
    files: list[Source] = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not file.is_dir()
    ]
    if not files:
        raise OrtopsError(f"the folder {path} holds no image and no .npz file")
    return files


def _describe(value: onnx.ValueInfoProto, optional: bool) -> ModelInput:
    if not value.type.tensor_type.elem_type:
        raise OrtopsError(f"the model's input {value.name!r} is not a tensor of a known type")
    tensor = value.type.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return ModelInput(value.name, dtype, shape if tensor.HasField("shape") else None, optional)


def _conform(array: np.ndarray, wanted: ModelInput, origin: str) -> np.ndarray:
    """Checks the shape, and casts where no more than float precision is lost."""
    if wanted.shape is not None and (
        array.ndim != len(wanted.shape)
        or any(want not in (None, got) for want, got in zip(wanted.shape, array.shape, strict=True))
    ):
        expected = ", ".join(str(dim or "?") for dim in wanted.shape)
        raise OrtopsError(
            f"the input {wanted.name!r} takes shape [{expected}], got {list(array.shape)} from {origin}"
        )
    if array.dtype == wanted.dtype:
        return array
    if array.dtype.kind == wanted.dtype.kind == "f":
        return array.astype(wanted.dtype)
    if {array.dtype.kind, wanted.dtype.kind} <= set("iub") and (array.astype(wanted.dtype) == array).all():
        return array.astype(wanted.dtype)
    if array.dtype.kind == "U" and wanted.dtype.kind == "O":
        return array.astype(object)
    raise OrtopsError(f"the input {wanted.name!r} takes {wanted.dtype}, got {array.dtype} from {origin}")


def _fit(size: tuple[int, int], bounds: tuple[int, int]) -> tuple[int, int]:
    factor = min(bounds[0] / size[0], bounds[1] / size[1])
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def _size_inputs(original: tuple[int, int], resized: tuple[int, int], padded: tuple[int, int]) -> Feeds:
    """The inputs through which PaddleDetection and DETR models learn the size of the picture."""
    mask = np.zeros((1, *padded), bool)
    mask[:, : resized[0], : resized[1]] = True
    return {
        "im_shape": np.array([resized]),
        "scale_factor": np.divide([resized], original),
        "pixel_mask": mask,
    }

"""Turning one source into the arrays that a model takes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from ortops.errors import OrtopsError
from ortops.inputs import images
from ortops.inputs.metadata import Metadata, read_metadata
from ortops.inputs.preprocessing import Placement, Preprocessing, Size
from ortops.inputs.sources import UNNAMED, Run, Source, Sources, find_sources, holds_arrays, load_arrays

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sample:
    """The inputs of one run."""

    feeds: Feeds
    given: Feeds
    """The same before they were cast to the model's types, which may have rounded them."""
    path: Path | None = None
    """The file, or the first of a batch."""
    placements: Sequence[Placement] = ()
    """One for each image file."""
    preprocessing: Preprocessing | None = None
    """What was done to those files, with nothing left to a model's defaults."""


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
    """Turns sources into the inputs of a model, whose weights need not be loaded."""

    def __init__(
        self,
        model: onnx.ModelProto,
        preprocessing: Preprocessing | None = None,
        metadata: Metadata | None = None,
    ) -> None:
        defaults = {tensor.name for tensor in model.graph.initializer}
        self.inputs = [_describe(value, value.name in defaults) for value in model.graph.input]
        self.required = [each for each in self.inputs if not each.optional]
        self.image_input = next((i for i in self.required if i.is_encoded_image or i.channel_axis), None)
        self.asked = preprocessing or Preprocessing()
        self.preprocessing = self._completed(metadata or read_metadata(model))

    def runs(self, inputs: Sources) -> Iterable[Run]:
        """Finds the sources, and groups images where the model takes a fixed number of them.

        Gives a list, unless `inputs` is a stream.
        """
        sources = find_sources(inputs)
        if not isinstance(sources, list):
            return self._batches(sources)
        self._refuse_idle_options(has_images=not all(map(holds_arrays, sources)))
        return list(self._batches(sources))

    def read(self, run: Run) -> Sample:
        if isinstance(run, Mapping):
            return self._sample(run, "the given arrays")
        if isinstance(run, tuple):
            return self._read_images(run)
        if holds_arrays(run):
            return replace(self._sample(load_arrays(run), str(run)), path=Path(run))
        return self._read_images([Path(run)])

    def _completed(self, metadata: Metadata) -> Preprocessing:
        """What was asked for, and what the model's metadata says about the rest."""
        options = self.asked
        if options.letterbox is None and not options.keep_ratio:
            options = replace(options, letterbox=metadata.letterboxed or None)
        if metadata.size and not options.size and self._fixed_size == (None, None):
            options = replace(options, size=metadata.size)
        return options

    @property
    def _fixed_size(self) -> tuple[int | None, ...]:
        target = self.image_input
        if not (target and target.shape and target.channel_axis):
            return None, None
        return target.shape[-2:] if target.channel_axis == -3 else target.shape[-3:-1]

    @property
    def _batch_size(self) -> int:
        shape = self.image_input and self.image_input.shape
        return (shape[0] or 1) if shape and len(shape) == 4 else 1

    def _batches(self, sources: Iterable[Source]) -> Iterator[Run]:
        if self._batch_size == 1:
            yield from sources
            return
        for are_arrays, group in groupby(sources, holds_arrays):
            if are_arrays:
                yield from group
            else:
                files = (Path(str(source)) for source in group)
                while batch := tuple(islice(files, self._batch_size)):
                    yield batch

    def _refuse_idle_options(self, has_images: bool) -> None:
        """An option that changes nothing shows a misunderstanding, which must not pass in silence."""
        options, chosen = self.preprocessing, self.asked.chosen
        takes_integers = self.image_input and self.image_input.dtype.kind in "iu"
        is_resized = options.size or any(self._fixed_size)
        for names, applies, reason in (
            (chosen, has_images, "no input is an image"),
            (("divide", "mean", "std"), not takes_integers, "the model takes integer pixels"),
            (("keep_ratio", "letterbox"), is_resized, "images keep their own size unless you give one"),
            (("fill",), options.pads, "nothing is padded without letterbox or keep-ratio"),
        ):
            if not applies and (idle := [name for name in names if name in chosen]):
                raise OrtopsError(f"the option {idle[0].replace('_', '-')} has no effect: {reason}")

    def _sample(self, arrays: Mapping[str, np.ndarray], origin: str) -> Sample:
        if list(arrays) == [UNNAMED] and len(self.required) == 1:
            arrays = {self.required[0].name: arrays[UNNAMED]}
        feeds, given = {}, {}
        for wanted in self.inputs:
            key = next((key for key in (f"in:{wanted.name}", wanted.name) if key in arrays), None)
            if key is not None:
                given[wanted.name] = np.asarray(arrays[key])
                feeds[wanted.name] = _conform(given[wanted.name], wanted, origin)
            elif not wanted.optional:
                raise OrtopsError(f"no array for the input {wanted.name!r} in {origin}, only {list(arrays)}")
        return Sample(feeds, given)

    def _read_images(self, paths: Sequence[Path]) -> Sample:
        target = self.image_input
        if target is None:
            raise OrtopsError(
                f"no input of the model has the shape of an image like {paths[0]}: use .npz inputs"
            )
        pictures = [images.open_image(path) for path in paths]
        padded = self._tensor_size(pictures[0])
        placements = [
            self.preprocessing.place(path, (picture.height, picture.width), padded)
            for path, picture in zip(paths, pictures, strict=True)
        ]
        # The last batch of a folder repeats its images until it is full.
        slots = [slot % len(paths) for slot in range(self._batch_size)]
        arrays = _size_inputs([placements[slot] for slot in slots])
        for each in self.required:
            if each.name in arrays:
                arrays[each.name] = arrays[each.name].astype(_exact_type(each), copy=False)
            elif each is not target:
                raise OrtopsError(f"an image cannot supply the model's input {each.name!r}: use .npz inputs")
        arrays[target.name] = self._tensor(target, [(pictures[slot], placements[slot]) for slot in slots])
        sample = self._sample({each.name: arrays[each.name] for each in self.required}, str(paths[0]))
        options = self.preprocessing
        done = replace(
            options, size=padded, letterbox=None if options.keep_ratio else bool(options.letterbox)
        )
        return replace(sample, path=paths[0], placements=placements, preprocessing=done)

    def _tensor_size(self, picture: Image.Image) -> Size:
        height, width = self._fixed_size
        return self.preprocessing.size or (height or picture.height, width or picture.width)

    def _tensor(self, target: ModelInput, batch: Sequence[tuple[Image.Image, Placement]]) -> np.ndarray:
        axis, shape, padded = target.channel_axis or -1, target.shape or (), batch[0][1].padded
        channels = shape[axis] or 3
        image_shape = (channels, *padded) if axis == -3 else (*padded, channels)
        tensor = np.zeros((len(batch), *image_shape), _exact_type(target))
        for planes, (picture, placement) in zip(np.moveaxis(tensor, axis, 1), batch, strict=True):
            self.preprocessing.write(picture, placement, planes)
        if target.is_encoded_image:
            return images.encode(Image.fromarray(tensor[0]))
        return tensor if len(shape) == 4 else tensor[0]


def read_inputs(
    model: onnx.ModelProto, inputs: Sources, preprocessing: Preprocessing | None = None
) -> Iterator[Feeds]:
    """Yields what `session.run` takes, for each file of arrays, dictionary of arrays or batch of images."""
    reader = InputReader(model, preprocessing)
    return (reader.read(run).feeds for run in reader.runs(inputs))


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


def _exact_type(wanted: ModelInput) -> np.dtype:
    return np.dtype(np.float32) if wanted.dtype == np.float16 else wanted.dtype


def _size_inputs(batch: Sequence[Placement]) -> Feeds:
    """The inputs through which PaddleDetection's models and the DETR family learn the size of a picture."""
    mask = np.zeros((len(batch), *batch[0].padded), bool)
    for plane, placement in zip(mask, batch, strict=True):
        plane[placement.window] = True
    original, resized = (
        np.array([each.original for each in batch]),
        np.array([each.resized for each in batch]),
    )
    return {
        "im_shape": resized,
        "scale_factor": resized / original,
        "pixel_mask": mask,
        # RT-DETR and D-FINE multiply relative boxes by this width and height, which must include any padding.
        "orig_target_sizes": np.round(original / resized * batch[0].padded)[:, ::-1],
    }

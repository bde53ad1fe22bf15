"""References that run an ONNX graph."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ortops.errors import OrtopsError
from ortops.graph.files import load_model
from ortops.inputs import Feeds, InputReader, ModelInput, Sample
from ortops.inputs.metadata import read_metadata
from ortops.validation.onnx_model import OnnxModel
from ortops.validation.references.base import Reference, rename_inputs


class OtherOnnx(Reference):
    def __init__(self, candidate: OnnxModel, model: OnnxModel) -> None:
        super().__init__(candidate)
        self.model = model
        self.name = model.description
        self.metadata = read_metadata(model.proto)
        ours, theirs = candidate.output_names, model.output_names
        if len(ours) != len(theirs):
            raise OrtopsError(f"cannot pair the model's outputs {ours} with the reference's {theirs}")

    def run(self, sample: Sample, index: int) -> Mapping[str, Any]:
        return self.model.run(self._feeds(sample))

    def values(self, sample: Sample, index: int, names: set[str]) -> Mapping[str, np.ndarray]:
        return self.model.values(self._feeds(sample), names)

    def _feeds(self, sample: Sample) -> Feeds:
        """Each model gets inputs of its own type, so that float16 can be held to float32."""
        reader = InputReader(self.model.proto, sample.preprocessing)
        names = [each.name for each in reader.required]
        image = reader.image_input
        if (
            sample.placements
            and image
            and not _is_like(image, rename_inputs(sample.feeds, names)[image.name])
        ):
            return reader.read(tuple(each.path for each in sample.placements)).feeds
        return reader.read(rename_inputs(sample.given, names)).feeds


def _is_like(wanted: ModelInput, array: np.ndarray) -> bool:
    """Whether a cast is enough to turn the candidate's image into the reference's."""
    axis = ModelInput(wanted.name, array.dtype, array.shape).channel_axis
    return wanted.dtype.kind == array.dtype.kind and wanted.channel_axis == axis


class Numpy(Reference):
    name = "the NumPy reference"

    @cached_property
    def evaluator(self) -> Any:
        from ortops.reference import evaluator
        from ortops.validation.references.numpy_ops import NEW_OPS

        source = self.candidate.source
        try:
            return evaluator(load_model(source) if isinstance(source, Path) else source, NEW_OPS)
        except NotImplementedError as error:
            cause = str(error).split(". You may")[0]  # What follows lists every operator that there is.
            raise OrtopsError(f"the NumPy reference cannot run this model: {cause}") from error

    def run(self, sample: Sample, index: int) -> list[Any]:
        return self.evaluator.run(None, sample.feeds)

    def values(self, sample: Sample, index: int, names: set[str]) -> Mapping[str, np.ndarray]:
        values = self.evaluator.run(None, sample.feeds, intermediate=True)
        return {
            name: np.asarray(each)
            for name, each in values.items()
            if isinstance(each, np.ndarray | np.generic)
        }

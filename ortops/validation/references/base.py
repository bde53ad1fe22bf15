"""What every reference offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ortops.errors import OrtopsError
from ortops.inputs import Feeds, Sample
from ortops.inputs.metadata import Metadata
from ortops.validation.onnx_model import LoadsLazily, OnnxModel


class Reference(LoadsLazily, ABC):
    name: str
    metadata = Metadata()

    def __init__(self, candidate: OnnxModel) -> None:
        self.candidate = candidate

    @abstractmethod
    def run(self, sample: Sample, index: int) -> Mapping[str, Any] | list[Any]:
        """Gives the outputs for the `index`-th input, by name or in order."""

    def values(self, sample: Sample, index: int, names: set[str]) -> Mapping[str, np.ndarray]:
        """Gives what it knows of the named values inside the candidate, and maybe others."""
        results = self.run(sample, index)
        return (
            {name: as_array(value) for name, value in results.items()} if isinstance(results, Mapping) else {}
        )

    def outputs(self, sample: Sample, index: int) -> dict[str, np.ndarray]:
        """Gives the outputs under the candidate's names."""
        try:
            results = self.run(sample, index)
        except OrtopsError:
            raise
        except Exception as error:
            name = sample.path or f"input {index}"
            raise OrtopsError(f"the reference failed on {name}: {error}") from error
        names = self.candidate.output_names
        if isinstance(results, Mapping) and results.keys() >= set(names):
            return {name: as_array(results[name]) for name in names}
        arrays = [as_array(value) for value in _leaves(results)]
        if len(arrays) != len(names):
            theirs = list(results) if isinstance(results, Mapping) else f"{len(arrays)} outputs"
            raise OrtopsError(f"cannot pair the model's outputs {names} with the reference's {theirs}")
        return dict(zip(names, arrays, strict=True))


def rename_inputs(feeds: Feeds, names: list[str]) -> Feeds:
    """Gives the candidate's inputs the reference's names: the same ones, or else those in the same places."""
    if feeds.keys() >= set(names):
        return {name: feeds[name] for name in names}
    if len(feeds) != len(names):
        raise OrtopsError(f"cannot pair the model's inputs {list(feeds)} with the reference's {names}")
    return dict(zip(names, feeds.values(), strict=True))


def as_array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if hasattr(value, "detach") else np.asarray(value)


def _leaves(results: Any) -> Iterator[Any]:
    if isinstance(results, Mapping | list | tuple):
        for each in results.values() if isinstance(results, Mapping) else results:
            yield from _leaves(each)
    elif results is not None:
        yield results

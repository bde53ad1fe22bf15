"""Outputs that were computed beforehand."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ortops.errors import OrtopsError
from ortops.inputs import Sample, holds_arrays, load_arrays
from ortops.validation.onnx_model import OnnxModel
from ortops.validation.references.base import Reference


class Saved(Reference):
    """The outputs for one input, or a folder with `<name>.npz` or `.npy` for each input file `<name>.*`."""

    def __init__(self, candidate: OnnxModel, source: Path | Mapping[str, np.ndarray]) -> None:
        super().__init__(candidate)
        self.source = source.absolute() if isinstance(source, Path) else source
        self.name = f"the outputs saved in {source}" if isinstance(source, Path) else "the given outputs"
        self._owners: dict[Path, Path | None] = {}

    @cached_property
    def _files(self) -> dict[str, Path]:
        assert isinstance(self.source, Path)
        return {file.stem: file for file in sorted(self.source.iterdir()) if holds_arrays(file)}

    def run(self, sample: Sample, index: int) -> Mapping[str, Any]:
        source = self.source
        if isinstance(source, Path) and source.is_dir():
            stem = sample.path.stem if sample.path else str(index)
            source = self._files.get(stem) or source / f"{stem}.npz"
            if (owner := self._owners.setdefault(source, sample.path)) != sample.path:
                raise OrtopsError(f"{source} cannot hold the outputs for both {owner} and {sample.path}")
        elif index:
            raise OrtopsError(
                f"{self.name} belong to one input; for more, give a folder with an .npz for each"
            )
        arrays = load_arrays(source) if isinstance(source, Path) else source
        names = {f"out:{position}": name for position, name in enumerate(self.candidate.output_names)}
        if unknown := [
            key for key in arrays if key.startswith("out:") and key[4:].isdigit() and key not in names
        ]:
            raise OrtopsError(f"{self.name} include {unknown[0]!r}, but the model has {len(names)} outputs")
        return {
            names.get(key, key.removeprefix("out:")): array
            for key, array in arrays.items()
            if not key.startswith("in:") and key not in sample.feeds
        }

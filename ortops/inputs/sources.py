"""Finding the files that a user means by a list of files and folders."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from ortops.errors import OrtopsError, blaming
from ortops.graph.files import PathLike
from ortops.inputs import images

Source = PathLike | Mapping[str, np.ndarray]
Sources = Source | Iterable[Source]
Run = Source | tuple[Path, ...]
"""What one run of a model reads: a source, or the image files that fill a batch."""

ARRAY_SUFFIXES = frozenset({".npz", ".npy"})
UNNAMED = "arr_0"
"""The name that `load_arrays` gives to the array of an `.npy` file, as `numpy.savez` would."""


def find_sources(inputs: Sources) -> Iterable[Source]:
    """Replaces each folder by the files below it. Gives a list, unless `inputs` is itself a stream."""
    if isinstance(inputs, str | os.PathLike | Mapping):
        inputs = [inputs]
    found = (source for given in inputs for source in _expand(given))
    return list(found) if isinstance(inputs, list | tuple) else found


def holds_arrays(source: Run) -> bool:
    """False for images."""
    if isinstance(source, Mapping | tuple):
        return isinstance(source, Mapping)
    return Path(source).suffix.lower() in ARRAY_SUFFIXES


def load_arrays(path: PathLike) -> dict[str, np.ndarray]:
    suffix = Path(path).suffix.lower()
    with blaming(f"cannot read {path} as an {suffix} file"), Path(path).open("rb") as file:
        if suffix == ".npy":
            return {UNNAMED: np.lib.format.read_array(file, allow_pickle=False)}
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
    files: list[Source] = [*sorted(_files_below(path))]
    if not files:
        raise OrtopsError(f"the folder {path} holds no image, no .npz and no .npy file")
    return files


def _files_below(top: Path) -> Iterator[Path]:
    """Follows links, and enters each folder once, since links can form a loop."""
    folders, entered = [top], {top.resolve()}
    for folder in folders:
        for entry in sorted(folder.iterdir(), key=lambda entry: (entry.is_symlink(), entry)):
            if entry.name.startswith("."):
                continue
            if entry.is_dir():
                if entry.resolve() not in entered:
                    entered.add(entry.resolve())
                    folders.append(entry)
            elif entry.suffix.lower() in images.SUFFIXES | ARRAY_SUFFIXES:
                yield entry
            elif not (entry.suffix or entry.exists()):
                raise OrtopsError(f"the link {entry} leads nowhere, so inputs may be missing")

"""Finds the graph and the weights of a saved model, under the names that Paddle 1, 2 and 3 give them."""

import os
from dataclasses import dataclass
from pathlib import Path

from ortops.errors import OrtopsError

GRAPH_SUFFIXES, WEIGHTS_SUFFIX = (".json", ".pdmodel"), ".pdiparams"
# Paddle 1 wrote files without a suffix: `__model__` by default, and `model` in PaddleOCR and PaddleSlim.
OLD_GRAPH_NAMES, OLD_WEIGHTS_NAMES = ("__model__", "model"), ("__params__", "params")


@dataclass(frozen=True)
class ModelFiles:
    graph: Path
    weights: Path | None  # a folder if each weight has a file of its own, and None if there are none


def is_model_file(path: Path) -> bool:
    """Whether the name is one that only a Paddle model has. A .json file can be anything."""
    return path.suffix.lower() in (".pdmodel", WEIGHTS_SUFFIX) or _is_old(path)


def locate(source: str | os.PathLike[str]) -> ModelFiles:
    """Takes the model's folder, one of its files, or their path without a suffix."""
    graph = _graph_of(Path(source))
    if not _is_old(graph):
        return ModelFiles(graph, _sibling(graph, WEIGHTS_SUFFIX))
    return ModelFiles(graph, _named(graph.parent, OLD_WEIGHTS_NAMES) or graph.parent)


def _graph_of(path: Path) -> Path:
    if path.is_dir():
        return _graph_in(path)
    if path.is_file() and (path.suffix.lower() in GRAPH_SUFFIXES or path.name.lower() in OLD_GRAPH_NAMES):
        return path
    if _is_old(path) and (found := _named(path.parent, OLD_GRAPH_NAMES)):
        return found
    named = path if path.suffix.lower() == WEIGHTS_SUFFIX else path.with_name(path.name + WEIGHTS_SUFFIX)
    for suffix in GRAPH_SUFFIXES:
        if found := _sibling(named, suffix):
            return found
    if not path.exists():
        raise OrtopsError(f"{path} does not exist")
    raise OrtopsError(
        f"{path} is not a Paddle inference model: expected a folder, or a .pdmodel, .json or __model__ file"
    )


def _graph_in(folder: Path) -> Path:
    files = sorted(folder.iterdir())
    graphs = [file for file in files if file.suffix.lower() in GRAPH_SUFFIXES]
    # Other .json files, such as a configuration, have no weights beside them.
    with_weights = {file.stem for file in files if file.suffix.lower() == WEIGHTS_SUFFIX}
    candidates = [file for file in graphs if file.stem in with_weights]
    candidates = candidates or list(filter(None, [_named(folder, OLD_GRAPH_NAMES)])) or graphs
    if not candidates:
        raise OrtopsError(
            f"{folder} holds no .pdmodel, .json or __model__ file. A training checkpoint (.pdparams) must "
            "first be saved as an inference model, with paddle.jit.save or PaddleDetection's export_model.py"
        )
    if len({file.stem for file in candidates}) > 1:
        names = ", ".join(file.name for file in candidates)
        raise OrtopsError(f"{folder} holds several models ({names}): name the file to export")
    return candidates[0]


def _is_old(path: Path) -> bool:
    return path.name.lower() in OLD_GRAPH_NAMES + OLD_WEIGHTS_NAMES and path.is_file()


def _named(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next(
        (file for file in sorted(folder.iterdir()) if file.name.lower() in names and file.is_file()), None
    )


def _sibling(path: Path, suffix: str) -> Path | None:
    files = path.parent.iterdir() if path.parent.is_dir() else []
    return next((file for file in files if file.stem == path.stem and file.suffix.lower() == suffix), None)

"""What a model can be compared against."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ortops.errors import OrtopsError
from ortops.files import PathLike
from ortops.validation.onnx_model import CPU, OnnxModel, find_provider
from ortops.validation.references.base import Reference
from ortops.validation.references.functions import Function, Torch
from ortops.validation.references.models import Numpy, OtherOnnx
from ortops.validation.references.paddle import Paddle
from ortops.validation.references.saved import Saved

ReferenceLike = PathLike | onnx.ModelProto | Mapping[str, np.ndarray] | Callable[..., Any]


def open_reference(reference: ReferenceLike, candidate: OnnxModel) -> Reference:
    if isinstance(reference, onnx.ModelProto):
        return OtherOnnx(candidate, OnnxModel(reference, CPU))
    if isinstance(reference, Mapping):
        return Saved(candidate, reference)
    if "torch" in sys.modules and isinstance(reference, sys.modules["torch"].nn.Module):
        return Torch(candidate, reference)
    if callable(reference):
        return Function(candidate, reference)
    if not isinstance(reference, str | os.PathLike):
        raise OrtopsError(f"cannot use a {type(reference).__name__} as a reference")
    if reference == "numpy":
        return Numpy(candidate)
    if isinstance(reference, str) and (provider := find_provider(reference)):
        if provider == candidate.session.get_providers()[0]:
            raise OrtopsError(f"the model itself runs on {provider}, so both sides would be the same")
        return OtherOnnx(candidate, OnnxModel(candidate.source, provider))
    return _open_path(Path(reference), candidate)


def _open_path(path: Path, candidate: OnnxModel) -> Reference:
    if not path.exists():
        raise OrtopsError(
            f"the reference {path} is no file or folder, nor `numpy` or a provider such as `cpu`"
        )
    if not path.is_dir():
        if path.suffix.lower() in (".pdmodel", ".json"):
            return Paddle(candidate, path)
        if path.suffix.lower() == ".npz":
            return Saved(candidate, path)
        return OtherOnnx(candidate, OnnxModel(path, CPU))
    graphs = [*path.glob("*.pdmodel")]
    graphs += [
        file
        for file in path.glob("*.json")
        if file.stem == "model" or file.with_suffix(".pdiparams").exists()
    ]
    if len(graphs) > 1:
        raise OrtopsError(
            f"{path} holds several Paddle models; name one of {sorted(file.name for file in graphs)}"
        )
    if not graphs and not any(path.glob("*.npz")):
        raise OrtopsError(f"{path} holds neither a Paddle inference model nor saved outputs")
    return Paddle(candidate, graphs[0]) if graphs else Saved(candidate, path)

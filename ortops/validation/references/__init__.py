"""What a model can be compared against."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ortops.errors import OrtopsError
from ortops.graph.files import PathLike
from ortops.inputs.sources import ARRAY_SUFFIXES
from ortops.paddle_format.locating import is_model_file
from ortops.validation.onnx_model import CPU, OnnxModel, find_provider
from ortops.validation.references.base import Reference
from ortops.validation.references.functions import Function, Torch
from ortops.validation.references.models import Numpy, OtherOnnx
from ortops.validation.references.saved import Saved

ReferenceLike = PathLike | onnx.ModelProto | Mapping[str, np.ndarray] | Callable[..., Any]


def open_reference(reference: ReferenceLike, candidate: OnnxModel) -> Reference:
    if isinstance(reference, onnx.ModelProto):
        return OtherOnnx(candidate, candidate.reference(reference))
    if isinstance(reference, Mapping):
        return Saved(candidate, dict(reference))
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
        return OtherOnnx(candidate, candidate.reference(candidate.source, provider))
    return _open_path(Path(reference), candidate)


def _open_path(path: Path, candidate: OnnxModel) -> Reference:
    if not path.exists():
        raise OrtopsError(
            f"the reference {path} is no file or folder, nor `numpy` or a provider such as `cpu`"
        )
    files = list(path.iterdir()) if path.is_dir() else [path]
    suffixes = {file.suffix.lower() for file in files}
    if any(map(is_model_file, files)) or (".json" in suffixes and not suffixes & ARRAY_SUFFIXES):
        from ortops.validation.references.paddle import Paddle

        return Paddle(candidate, path)
    if suffixes & ARRAY_SUFFIXES:
        return Saved(candidate, path)
    if path.is_dir():
        raise OrtopsError(f"{path} holds neither a Paddle inference model nor saved outputs")
    return OtherOnnx(candidate, candidate.reference(path))

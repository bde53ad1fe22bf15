"""ONNX Runtime operators for detection models.

Names load on first use, so that importing the package, or asking the command for help, costs almost nothing.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ortops.errors import OrtopsError
from ortops.runtime.flavours import needing_a_runtime
from ortops.runtime.library import get_library_path

if TYPE_CHECKING:
    from ortops import exporters, models, ops, reference, torch
    from ortops.optimizer.pipeline import optimize
    from ortops.quantization import quantize
    from ortops.runtime.session import InferenceSession
    from ortops.shapes import infer_shapes, register_schemas
    from ortops.validation import validate

# ONNX Runtime sends telemetry unless this is set before it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_SUBMODULES = ("exporters", "models", "ops", "reference", "torch")
_HOMES = {
    "InferenceSession": "runtime.session",
    "infer_shapes": "shapes",
    "optimize": "optimizer.pipeline",
    "quantize": "quantization",
    "register_schemas": "shapes",
    "validate": "validation",
}


def __getattr__(name: str) -> Any:
    if name not in _SUBMODULES and name not in _HOMES:
        raise AttributeError(f"module 'ortops' has no attribute {name!r}")
    with needing_a_runtime():
        module = import_module(f"ortops.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES, *_HOMES})

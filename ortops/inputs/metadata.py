"""What a model's file says about the model, under the keys that Ultralytics' exports made common."""

import ast
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import onnx


@dataclass(frozen=True)
class Metadata:
    """Each field is empty where the file does not say, or says it in another form."""

    task: str = ""
    """`detect`, `segment`, `pose` or `obb`, among others."""
    class_names: tuple[str, ...] = ()
    size: tuple[int, int] | None = None
    """The height and width that the model was exported for."""
    keypoint_shape: tuple[int, int] | None = None
    """The number of keypoints, and of columns for each."""
    letterboxed: bool = False
    """Whether the model was trained on pictures centred on a grey background."""


def read_metadata(model: onnx.ModelProto) -> Metadata:
    entries = {entry.key: entry.value for entry in model.metadata_props}
    task = entries.get("task", "")
    names = _literal(entries.get("names"))
    if isinstance(names, dict):
        names = [names.get(label, names.get(str(label), f"label {label}")) for label in range(len(names))]
    return Metadata(
        task,
        tuple(map(str, names)) if isinstance(names, list | tuple) else (),
        _pair(entries.get("imgsz")),
        _pair(entries.get("kpt_shape")),
        # Of Ultralytics' detectors, only RT-DETR stretches its pictures.
        task in ("detect", "segment", "pose", "obb") and "DETR" not in entries.get("description", "").upper(),
    )


def _literal(text: str | None) -> Any:
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(text or "")
    return None


def _pair(text: str | None) -> tuple[int, int] | None:
    match _literal(text):
        case [int(first), int(second)] if first > 0 and second > 0:
            return first, second
    return None

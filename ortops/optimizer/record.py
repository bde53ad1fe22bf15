"""A model's record of the device for which it was optimized. A session on that device need not search it.

The record names the release and the number of nodes, so it lapses with an upgrade and with most edits.
One that outlasts an edit can only cost speed.
"""

from functools import cache
from importlib import metadata

import onnx

from ortops.optimizer.options import Target

KEY = "ortops.optimized_for"


def record_target(model: onnx.ModelProto, target: Target) -> None:
    """Replaces any earlier record. Only the target of a device leaves one."""
    record(model, KEY, _record(model, target) if target in ("cpu", "cuda") else None)


def record(model: onnx.ModelProto, key: str, value: str | None) -> None:
    """Sets an entry of the model's metadata, or removes it."""
    others = [entry for entry in model.metadata_props if entry.key != key]
    del model.metadata_props[:]
    model.metadata_props.extend(others)
    if value is not None:
        model.metadata_props.add(key=key, value=value)


def is_optimized_for(model: onnx.ModelProto, target: Target) -> bool:
    return any(entry.key == KEY and entry.value == _record(model, target) for entry in model.metadata_props)


def _record(model: onnx.ModelProto, target: Target) -> str:
    return f"{target}, ortops {_release()}, {len(model.graph.node)} nodes"


@cache
def _release() -> str:
    return metadata.version("ortops")

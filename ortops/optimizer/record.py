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
    others = [entry for entry in model.metadata_props if entry.key != KEY]
    del model.metadata_props[:]
    model.metadata_props.extend(others)
    if target in ("cpu", "cuda"):
        model.metadata_props.add(key=KEY, value=_record(model, target))


def is_optimized_for(model: onnx.ModelProto, target: Target) -> bool:
    return any(entry.key == KEY and entry.value == _record(model, target) for entry in model.metadata_props)


def _record(model: onnx.ModelProto, target: Target) -> str:
    return f"{target}, ortops {_release()}, {len(model.graph.node)} nodes"


@cache
def _release() -> str:
    return metadata.version("ortops")

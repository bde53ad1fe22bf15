"""The last step of `optimize` and of an export: the precision, and the model's record of it."""

from collections import Counter

import onnx

from ortops.optimizer.options import Precision
from ortops.optimizer.record import record

_KEY = "ortops.precision"


def set_precision(model: onnx.ModelProto, precision: Precision) -> Counter[str]:
    """TF32 is a setting of the session, so the model only records that it was asked for."""
    counts = Counter[str]()
    if precision == "float16":
        from ortops.optimizer.float16 import to_float16

        counts = to_float16(model)
    if allows_tf32(model) != (precision == "tf32"):
        record(model, _KEY, precision if precision == "tf32" else None)
        counts[f"TF32 {'allowed' if precision == 'tf32' else 'no longer allowed'} in CUDA sessions"] += 1
    return counts


def allows_tf32(model: onnx.ModelProto) -> bool:
    return any(entry.key == _KEY and entry.value == "tf32" for entry in model.metadata_props)

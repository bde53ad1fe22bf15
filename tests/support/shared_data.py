"""Optional test data in a folder named `shared` beside the checkout."""

import json
from pathlib import Path

import numpy as np
import pytest

from ortops import ops
from support.calls import Call

SHARED = Path(__file__).resolve().parents[3] / "shared"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="there is no ../shared folder of reference data"
)


def load_golden(path):
    """The call, its expected outputs and their tolerances."""
    with np.load(path) as arrays:
        meta = json.loads(str(arrays["meta"]))
        operator = ops.OPERATORS[meta["op"]]
        named = zip(operator.input_specs, meta["inputs"], strict=False)
        inputs = {spec.name: arrays[name] for spec, name in named if name}
        outputs = tuple(spec.name for spec in operator.output_specs[: len(meta["outputs"])])
        expected = [arrays[name] for name in meta["outputs"]]
    return Call(meta["op"], inputs, meta["attrs"], outputs), expected, meta["rtol"], meta["atol"]

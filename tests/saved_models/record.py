"""Saves a small model with its inputs and outputs for each operator that has none yet.

What is saved is a promise to users and is never rewritten. Run from `tests`: python -m saved_models.record
"""

from pathlib import Path

import numpy as np
from hypothesis import Phase, find, settings

import ortops
from support.calls import Backend, call
from support.strategies import all_calls

FOLDER = Path(__file__).with_name(f"v{ortops.ops.VERSION}")


def is_saved(name):
    return any(FOLDER.parent.glob(f"v*/{name}.onnx"))


def is_telling(candidate):
    if sum(array.nbytes for array in candidate.feeds.values()) > 3000:
        return False
    outputs = candidate.reference()
    values = outputs[0].astype(np.float64)
    return np.isfinite(values).all() and len(np.unique(values)) >= 8 and sum(a.nbytes for a in outputs) < 3000


def record(name, chosen, outputs):
    arrays = {f"in:{name}": array for name, array in chosen.feeds.items()}
    np.savez_compressed(FOLDER / f"{name}.npz", **arrays, **{f"out:{i}": a for i, a in enumerate(outputs)})
    (FOLDER / f"{name}.onnx").write_bytes(ortops.infer_shapes(chosen.model(static=True)).SerializeToString())


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    search = settings(
        max_examples=5000, deadline=None, phases=[Phase.generate], database=None, derandomize=True
    )
    for op, strategy in all_calls().items():
        if not is_saved(op):
            chosen = find(strategy, is_telling, settings=search)
            record(op, chosen, Backend().check(chosen))
    if not is_saved("GumbelSoftmax_seeded"):
        seeded = call("GumbelSoftmax", x=np.zeros((5, 7), np.float32), seed=1)
        record("GumbelSoftmax_seeded", seeded, Backend().run(seeded))

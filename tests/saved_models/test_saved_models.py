"""Models saved by earlier releases still give what they gave then."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from ortops import ops
from support.calls import assert_same

MODELS = sorted(Path(__file__).parent.glob("v*/*.onnx"))


def test_every_operator_has_one():
    assert set(ops.OPERATORS) <= {path.stem for path in MODELS}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_same_results(backend, path):
    model = onnx.load(path)
    ops.parse(model.graph.node[0])
    with np.load(path.with_suffix(".npz")) as saved:
        feeds = {value.name: saved[f"in:{value.name}"] for value in model.graph.input}
        expected = [saved[f"out:{index}"] for index in range(len(model.graph.output))]
    assert_same(backend.session(model).run(None, feeds), expected, 1e-5, 1e-5)

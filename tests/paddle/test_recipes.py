"""PaddleDetection's model families: each export gives the results of the Paddle that saved the model.

PADDLEDET_PYTHON names a Python as support/paddle_recipes describes it.
"""

import os
import subprocess
from pathlib import Path

import pytest

import ortops
from ortops.exporters.paddle import export
from support.paddle_recipes import FAMILIES

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("PADDLEDET_PYTHON" not in os.environ, reason="PADDLEDET_PYTHON is not set"),
]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family(name, tmp_path):
    command = [os.environ["PADDLEDET_PYTHON"], "-m", "support.paddle_recipes", tmp_path, name]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    arrays = tmp_path / name / "io.npz"
    report = ortops.validate(export(tmp_path / name), arrays, arrays)
    assert report.passed, report.summary()

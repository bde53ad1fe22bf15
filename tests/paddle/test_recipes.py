"""Whole model families: each export gives the results of the Paddle that saved the model.

PADDLEDET_PYTHON and PADDLEX_PYTHON name Pythons as support/paddle_recipes and its rt_detr.py describe them.
"""

import os
import subprocess
from pathlib import Path

import pytest

import ortops
from ortops.exporters.paddle import export
from support.paddle_recipes import FAMILIES

pytestmark = pytest.mark.slow


def make(variable, module, *arguments):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    subprocess.run(
        [os.environ[variable], "-m", module, *arguments], cwd=Path(__file__).parents[1], check=True
    )


def assert_exports(folder):
    for target in ("any", "standard"):
        report = ortops.validate(export(folder, target=target), folder / "io.npz", folder / "io.npz")
        assert report.passed, report.summary()


@pytest.mark.parametrize("name", FAMILIES)
def test_paddledetection(name, tmp_path):
    make("PADDLEDET_PYTHON", "support.paddle_recipes", tmp_path, name)
    assert_exports(tmp_path / name)


def test_rt_detr(tmp_path):
    make("PADDLEX_PYTHON", "support.paddle_recipes.rt_detr", tmp_path)
    assert_exports(tmp_path)

"""The manual's Python runs, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ortops.runtime import cuda

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


# What a page takes for granted that the reader has.
ONNX_MODEL = """
import numpy as np, ortops
from support.small_detector import detector
model = detector()
open("model.onnx", "wb").write(model.SerializeToString())
inputs = {"image": np.random.default_rng(0).random((1, 3, 64, 64), np.float32)}
"""
TORCH_MODULE = """
import os, shutil, torch, ortops
from ortops.models.region_classifier import EXAMPLE_PHOTO
module = torch_module = torch.nn.Conv2d(3, 2, 3)
example_inputs = torch.rand(1, 3, 32, 32)
ortops.exporters.torch.export(module, example_inputs, "model.onnx")
os.mkdir("photos")
shutil.copy(EXAMPLE_PHOTO, "photos")
"""
PADDLE_MODEL = """
import paddle
paddle.jit.save(paddle.nn.Conv2D(3, 2, 3), "faster_rcnn/model", [paddle.static.InputSpec([1, 3, 8, 8])])
"""
GIVEN = {"README": TORCH_MODULE, "validate": TORCH_MODULE, "paddle": PADDLE_MODEL}
GIVEN["quantize"] = """
import numpy as np, ortops
from support.graphs import parse
model = parse("(float[1, 1, 4, 4] x) => (float[] y) <float[1, 1, 1, 1] w = {2}> { y = Conv(x, w) }")
inputs = {"x": np.random.default_rng(0).random((1, 1, 4, 4), np.float32)}
"""
GIVEN["shapes"] = code_of(ROOT / "docs/operators.md") + "\n"
NEEDS = {"README": "torch", "validate": "torch", "pytorch": "torchvision", "paddle": "paddle.inference"}


# The architecture page's blocks are source files of the package, not programs.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if code_of(p) and p.stem != "architecture"], ids=lambda p: p.stem
)
def test_python_blocks(page, tmp_path):
    pytest.importorskip(NEEDS.get(page.stem, "numpy"))
    script = tmp_path / "page.py"
    script.write_text(GIVEN.get(page.stem, ONNX_MODEL) + code_of(page))
    helpers = tmp_path / "helpers"
    helpers.mkdir()
    (helpers / "support").symlink_to(ROOT / "tests/support")
    environment = os.environ | {"PYTHONPATH": str(helpers)}
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    if page.stem == "cuda" and cuda.problem():
        assert "CUDA is not usable" in done.stderr.splitlines()[-1]
    else:
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)# ]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

"""The default demo, which needs neither a download nor torch."""

import re
import subprocess
import sys

import numpy as np
from PIL import Image

from ortops.models.rfcn import scenes
from ortops.validation.geometry import iou


def test_it_finds_every_digit_and_writes_its_three_files(tmp_path):
    code = "import atexit, sys, ortops.cli; atexit.register(lambda: print(*sys.modules)); ortops.cli.main()"
    out = subprocess.check_output([sys.executable, "-P", "-c", code, "demo"], cwd=tmp_path, text=True)
    assert "PASS" in out
    assert not {"torch", "huggingface_hub"} & set(out.split())
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".html", ".onnx", ".png"]
    assert "data:image/jpeg" in (tmp_path / "ortops-demo.html").read_text(encoding="utf-8")
    assert Image.open(tmp_path / "ortops-demo.png").size == (960, 640)

    scene = scenes.generate(15, (240, 160))
    rows = re.findall(r"^  (\d)  \S+  \[(.*)\]$", out, re.MULTILINE)
    found = [(int(label), np.array(box.split(","), float)) for label, box in rows]
    assert len(found) == len(scene.labels)
    for label, box in zip(scene.labels, scene.boxes, strict=True):
        assert any(label == other and iou(box, place) > 0.5 for other, place in found)

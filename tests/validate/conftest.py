import numpy as np
import pytest
from PIL import Image

from ortops.graph.files import save_model
from support.small_detector import detector, scenes


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """The current folder, with a right model, a wrong one and four photos of 256×128."""
    monkeypatch.chdir(tmp_path)
    save_model(detector(), "right.onnx")
    save_model(detector(scale=0.125), "wrong.onnx")
    (tmp_path / "my photos").mkdir()
    for index, feeds in enumerate(scenes(4)):
        pixels = (feeds["image"][0].transpose(1, 2, 0) * 255).astype(np.uint8)
        Image.fromarray(pixels).resize((256, 128)).save(tmp_path / "my photos" / f"{index}.png")
    return tmp_path

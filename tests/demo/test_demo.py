"""The photo demo. Its weights come from Hugging Face on first use."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ortops
from ortops.inputs import images, read_inputs
from ortops.models import region_classifier
from ortops.validation.geometry import iou
from ortops.validation.onnx_model import OnnxModel
from support.command import run_command

CATS = range(281, 286)
CAT = images.open_image(region_classifier.EXAMPLE_PHOTO)


@pytest.fixture(scope="module")
def model():
    try:
        return region_classifier.build()
    except ortops.OrtopsError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def best_cat(model):
    session = ortops.InferenceSession(model)

    def find(path):
        [feeds] = read_inputs(model, path)
        boxes, scores, labels = session.run(None, feeds)
        assert np.isin(labels, CATS).any()
        return boxes[np.argmax(scores * np.isin(labels, CATS))]

    return find


def scene(right, bottom):
    """The cat in a corner of a larger photo of a cup, and her box."""
    photo = Image.fromarray(pytest.importorskip("skimage.data").coffee()).resize((1100, 800))
    left, top = right * (photo.width - CAT.width), bottom * (photo.height - CAT.height)
    photo.paste(CAT, (left, top))
    return photo, np.array([left, top, left + CAT.width, top + CAT.height])


@pytest.mark.parametrize("bottom", [0, 1])
@pytest.mark.parametrize("right", [0, 1])
def test_the_best_cat_box_follows_the_cat(best_cat, tmp_path, right, bottom):
    photo, box = scene(right, bottom)
    photo.save(tmp_path / "scene.jpg")
    assert iou(best_cat(tmp_path / "scene.jpg"), box) > 0.5


def save_rotated(photo, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


SAVED_FORMS = {
    "rotated.JPG": save_rotated,
    "grey.png": lambda photo, path: photo.convert("L").save(path),
    "with alpha.png": lambda photo, path: photo.convert("RGBA").save(path),
    "cmyk.jpg": lambda photo, path: photo.convert("CMYK").save(path),
    "16 bit.png": lambda photo, path: Image.fromarray(np.asarray(photo.convert("L")) * np.uint16(257)).save(
        path
    ),
    "palette.gif": lambda photo, path: photo.quantize(method=Image.Quantize.FASTOCTREE).save(path),
    "photo.webp": lambda photo, path: photo.save(path, method=0),
}


@pytest.mark.parametrize("name", SAVED_FORMS)
def test_photos_as_people_save_them(best_cat, tmp_path, name):
    photo, box = scene(right=1, bottom=0)
    SAVED_FORMS[name](photo, tmp_path / name)
    assert iou(best_cat(tmp_path / name), box) > 0.5


@pytest.mark.usefixtures("model")
def test_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my photos").mkdir()
    save_rotated(CAT, "my photos/a cat.jpg")
    status, out, _ = run_command("demo", "my photos/a cat.jpg")
    assert status == 0
    assert "451×300" in out and "Egyptian cat" in out and "no box regression" in out
    assert "PASS" in out and "the NumPy reference" in out
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "my photos",
        "ortops-demo.html",
        "ortops-demo.onnx",
        "ortops-demo.png",
    ]
    drawn = np.asarray(Image.open("ortops-demo.png"))
    assert 0.01 < (drawn != np.asarray(images.open_image("my photos/a cat.jpg"))).any(axis=-1).mean() < 0.2

    # The saved model takes a file's bytes as they are.
    encoded = np.fromfile(region_classifier.EXAMPLE_PHOTO, np.uint8)
    assert ortops.InferenceSession("ortops-demo.onnx").run(["labels"], {"image": encoded})[0][0] in CATS

    before = Path("ortops-demo.png").read_bytes()
    assert run_command("demo", "ortops-demo.png").status == 2
    assert Path("ortops-demo.png").read_bytes() == before


@pytest.mark.parametrize(
    "content", [b"", b"no image", region_classifier.EXAMPLE_PHOTO.read_bytes()[:5000]], ids=len
)
def test_a_file_that_is_no_image_is_refused(tmp_path, monkeypatch, content):
    monkeypatch.chdir(tmp_path)
    Path("photo.jpg").write_bytes(content)
    status, _, err = run_command("demo", "photo.jpg")
    assert status == 2 and "cannot read photo.jpg as an image" in err
    assert [path.name for path in tmp_path.iterdir()] == ["photo.jpg"]


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000)])
def test_odd_sizes_run(model, size):
    boxes, _, _ = ortops.InferenceSession(model).run(None, {"image": images.encode(Image.new("RGB", size))})
    assert ((boxes >= 0) & (boxes <= size * 2)).all()


def test_scores_come_from_the_published_network(model):
    """Against torchvision's ResNet-18 with the same weights, which checks the folded batch normalisation."""
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    network = torchvision.models.resnet18().eval()
    network.load_state_dict(load_file(hf_hub_download(*region_classifier.WEIGHTS)))
    inside = OnnxModel(model).values({"image": images.encode(CAT)}, {"normalised", "cell_logits"})
    with torch.no_grad():
        expected = network(torch.from_numpy(inside["normalised"])).numpy()
    np.testing.assert_allclose(inside["cell_logits"].mean(axis=(2, 3)) - 3, expected, atol=1e-4)

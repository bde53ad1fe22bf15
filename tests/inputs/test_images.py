import numpy as np
import pytest
from PIL import Image

from ortops.errors import OrtopsError
from ortops.inputs.images import open_image

GREY = np.arange(0, 240, 20, np.uint8).reshape(3, 4)


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.pgm"])
def test_16_bit_grey_keeps_its_tones(tmp_path, name):
    Image.fromarray(GREY * np.uint16(257)).save(tmp_path / name)
    np.testing.assert_array_equal(open_image(tmp_path / name), np.dstack([GREY] * 3))


def test_white_shows_through_transparency(tmp_path):
    Image.fromarray(np.array([[[9, 8, 7, 255], [9, 8, 7, 0]]], np.uint8)).save(tmp_path / "a.png")
    assert np.asarray(open_image(tmp_path / "a.png")).tolist() == [[[9, 8, 7], [255, 255, 255]]]


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(np.asarray(open_image(tmp_path / "a.png"))[..., 0], GREY)


def test_float_pixels_are_refused(tmp_path):
    Image.fromarray(GREY.astype(np.float32)).save(tmp_path / "a.tiff")
    with pytest.raises(OrtopsError, match="floating-point"):
        open_image(tmp_path / "a.tiff")


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_rotated_tiff_equals_the_rotated_png(tmp_path, mode, orientation):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)).convert(mode)
    exif = Image.Exif()
    exif[0x0112] = orientation
    for name in ("a.tif", "a.png"):
        picture.save(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(open_image(tmp_path / "a.tif"), open_image(tmp_path / "a.png"))

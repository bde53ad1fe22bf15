import numpy as np
import pytest
import typer
from onnx import helper, parser
from PIL import Image
from typer.testing import CliRunner

from ortops.cli.input_options import Inputs, spread_inputs, with_preprocessing
from ortops.errors import OrtopsError
from ortops.inputs import Preprocessing, find_sources, read_inputs

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 8, 3), np.uint8)


def model(inputs):
    return parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> g ({inputs}) => (y) {{ y = Identity(x) }}'
    )


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a photo.PNG", "PNG")
    return tmp_path / "a photo.PNG"


def test_image_is_normalised(photo):
    options = Preprocessing(mean=(0.1, 0.2, 0.3), std=(1, 2, 4), bgr=True)
    [feeds] = read_inputs(model("float[N,3,H,W] x"), photo, options)
    expected = (PIXELS[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4]
    np.testing.assert_allclose(feeds["x"][0], expected.transpose(2, 0, 1), atol=1e-6)


def test_integer_channels_last_input_gets_pixels(photo):
    [feeds] = read_inputs(model("uint8[H,W,3] x"), photo)
    np.testing.assert_array_equal(feeds["x"], PIXELS)


def test_size_inputs_describe_the_padded_picture(photo):
    inputs = "float[N,2] im_shape, float[N,3,16,16] x, float[N,2] scale_factor, int64[N,16,16] pixel_mask"
    [feeds] = read_inputs(model(inputs), photo, Preprocessing(keep_ratio=True))
    assert feeds["im_shape"].tolist() == [[8, 16]]
    assert feeds["scale_factor"].tolist() == [[2, 2]]
    assert feeds["pixel_mask"][0, :, 0].tolist() == [1] * 8 + [0] * 8
    assert feeds["x"][..., :8, :].any() and not feeds["x"][..., 8:, :].any()


@pytest.mark.parametrize("key", ["x", "in:x"])
def test_npz_arrays_go_by_name(tmp_path, key):
    np.savez(tmp_path / "io.npz", **{key: np.ones(3), "out:0": np.zeros(3)})
    [feeds] = read_inputs(model("float[N] x"), tmp_path)
    assert list(feeds) == ["x"] and feeds["x"].dtype == np.float32


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"z": np.ones(3)}, "no array for the input 'x'"),
        ({"x": np.ones(4, int)}, r"takes shape \[3\], got \[4\]"),
        ({"x": np.ones(3)}, "takes int32, got float64"),
        ({"x": np.full(3, 2**40)}, "takes int32, got int64"),
        ({"x": np.array([{}] * 3)}, "cannot read"),
    ],
)
def test_unfit_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "io.npz", **arrays)
    with pytest.raises(OrtopsError, match=message):
        list(read_inputs(model("int32[3] x"), tmp_path / "io.npz"))


def test_an_input_without_a_type_is_refused():
    untyped = model("float[3] x")
    untyped.graph.input[0].type.tensor_type.elem_type = 0
    with pytest.raises(OrtopsError, match="'x' is not a tensor of a known type"):
        read_inputs(untyped, [])


def test_folders_give_their_images_in_order(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ["b.JPG", "a.png", "._a.png", "notes.txt", "sub/c.npz", "web.jfif"]:
        (tmp_path / name).touch()
    assert [path.name for path in find_sources(tmp_path)] == ["a.png", "b.JPG", "c.npz", "web.jfif"]


def test_a_stream_is_read_only_as_far_as_asked():
    endless = ({"x": np.full(1, index, np.float32)} for index in range(10**12))
    assert next(read_inputs(model("float[1] x"), endless))["x"] == 0


def test_command_receives_inputs_and_preprocessing():
    app, received = typer.Typer(), []

    @app.command()
    @with_preprocessing
    def command(model: str, inputs: Inputs, *, preprocessing: "Preprocessing"):
        received.extend([model, [path.name for path in inputs], preprocessing])

    arguments = ["--size", "4", "6", "--bgr", "--inputs", "a.jpg", "b.jpg", "c.jpg", "m.onnx"]
    assert CliRunner().invoke(app, spread_inputs(arguments)).exit_code == 0
    assert received == ["m.onnx", ["a.jpg", "b.jpg", "c.jpg"], Preprocessing(size=(4, 6), bgr=True)]


@pytest.mark.parametrize(("fill", "level"), [(None, 114), (0, 0), (255, 255)])
def test_a_letterbox_centres_the_picture(photo, fill, level):
    [feeds] = read_inputs(model("uint8[8,8,3] x"), photo, Preprocessing(letterbox=True, fill=fill))
    expected = np.pad(PIXELS, [(2, 2), (0, 0), (0, 0)], constant_values=level)
    np.testing.assert_array_equal(feeds["x"], expected)


def test_metadata_gives_the_size_and_the_letterbox(photo):
    described = model("uint8[H,W,3] x")
    helper.set_model_props(described, {"task": "detect", "imgsz": "[8, 8]"})
    [boxed], [stretched] = (
        read_inputs(described, photo, Preprocessing(letterbox=way)) for way in (None, False)
    )
    assert boxed["x"].shape == stretched["x"].shape == (8, 8, 3)
    assert (boxed["x"][0] == 114).all() and not (stretched["x"][0] == 114).all()


def test_a_fixed_batch_is_filled_with_images(tmp_path):
    for level in (1, 2, 3):
        Image.new("RGB", (2, 2), (level,) * 3).save(tmp_path / f"{level}.png")
    batches = read_inputs(model("uint8[2,2,2,3] x"), tmp_path)
    assert [feeds["x"][:, 0, 0, 0].tolist() for feeds in batches] == [[1, 2], [3, 3]]


def test_an_npy_file_feeds_the_only_input(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3.0))
    [feeds] = read_inputs(model("float[3] x"), tmp_path)
    assert feeds["x"].tolist() == [0, 1, 2]
    np.save(tmp_path / "a.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(OrtopsError, match="cannot read"):
        list(read_inputs(model("float[1] x"), tmp_path))


def test_linked_folders_are_read_once(tmp_path):
    for name in ("inputs", "elsewhere"):
        (tmp_path / name).mkdir()
        Image.fromarray(PIXELS).save(tmp_path / name / f"{name}.png")
    (tmp_path / "inputs/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "inputs/loop").symlink_to(tmp_path / "inputs")
    assert sorted(path.name for path in find_sources(tmp_path / "inputs")) == ["elsewhere.png", "inputs.png"]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("uint8[H,W,3] x", Preprocessing(mean=(1, 1, 1)), "mean has no effect"),
        ("float[1,3,H,W] x", Preprocessing(letterbox=True), "letterbox has no effect"),
        ("float[1,3,8,8] x", Preprocessing(fill=3), "fill has no effect"),
    ],
)
def test_an_option_without_effect_is_refused(photo, inputs, options, message):
    with pytest.raises(OrtopsError, match=message):
        read_inputs(model(inputs), photo, options)

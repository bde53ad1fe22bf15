"""Finding the files, refusing what is wrong, the registry and the command. None of it needs Paddle."""

import gc
import json
import subprocess
import sys

import numpy as np
import pytest

import ortops
from ortops import OrtopsError
from ortops.exporters.paddle import Unsupported, export, registry, supported_operators, translates
from ortops.graph.files import load_model
from ortops.paddle_format import loading
from support.paddle_files import WEIGHTS, expected, pack, write_json, write_pdmodel
from support.paddle_models import session

X = np.float32([[1, 2, 3], [4, 5, 6], [-1, 0, 0]])

in_both_formats = pytest.mark.parametrize("write", [write_json, write_pdmodel])


def result_of(model):
    return session(model).run(None, {"x": X})[0]


def refusal(source, **options):
    with pytest.raises(OrtopsError) as caught:
        export(source, **options)
    return str(caught.value)


@in_both_formats
def test_every_way_of_naming_a_model(write, tmp_path):
    folder = tmp_path / "my détecteur"
    folder.mkdir()
    graph = write(folder, stem="inference.v2")
    (folder / "config.json").write_text("{}")
    (folder / "inference.v2.pdiparams.info").write_text("")
    for source in (folder, str(graph), graph.with_suffix(".pdiparams"), graph.with_suffix("")):
        np.testing.assert_array_equal(result_of(export(source)), expected(X))


@in_both_formats
def test_upper_case_suffixes(write, tmp_path):
    write(tmp_path)
    for file in list(tmp_path.iterdir()):
        file.rename(file.with_suffix(file.suffix.upper()))
    np.testing.assert_array_equal(result_of(export(tmp_path)), expected(X))


@pytest.mark.parametrize("names", [("__model__", "__params__"), ("model", "params"), ("__model__", None)])
def test_the_file_names_of_paddle_1(names, tmp_path):
    write_pdmodel(tmp_path).rename(tmp_path / names[0])
    (tmp_path / "model.pdiparams").unlink()
    files = {names[1]: WEIGHTS} if names[1] else {name: {name: array} for name, array in WEIGHTS.items()}
    for name, weights in files.items():
        (tmp_path / name).write_bytes(pack(weights))
    np.testing.assert_array_equal(result_of(export(tmp_path)), expected(X))


@in_both_formats
def test_weights_may_have_more_axes_of_size_1_than_the_graph_says(write, tmp_path):
    write(tmp_path).with_suffix(".pdiparams").write_bytes(pack(WEIGHTS | {"w_2": WEIGHTS["w_2"][None]}))
    np.testing.assert_array_equal(result_of(export(tmp_path)), expected(X))


def test_folders_and_files_that_are_no_model(tmp_path):
    assert "does not exist" in refusal(tmp_path / "absent")
    (tmp_path / "model.pdparams").write_bytes(b"\x80\x04")
    assert "holds no .pdmodel, .json or __model__ file" in refusal(tmp_path)
    assert "is not a Paddle inference model" in refusal(tmp_path / "model.pdparams")
    (tmp_path / "config.json").write_text('{"arch": "YOLO"}')
    assert "holds no graph" in refusal(tmp_path)
    write_json(tmp_path, stem="a")
    write_pdmodel(tmp_path, stem="b")
    assert "several models (a.json, b.pdmodel)" in refusal(tmp_path)


@in_both_formats
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "there is no"),
        (b"", "cannot read w_10, parameter 1 of 2"),
        (pack(WEIGHTS)[:-1], "truncated, damaged or not the weights"),
        (pack(WEIGHTS) + bytes(8), "8 bytes are left over"),
        (pack(WEIGHTS | {"w_2": np.zeros(5, np.float32)}), "w_2 should have the shape [2], but has [5]"),
        (b"version https://git-lfs.github.com/spec/v1\n", "truncated, damaged or not the weights"),
    ],
    ids=["missing", "empty", "truncated", "longer", "another model's", "text"],
)
def test_wrong_weights(write, content, cause, tmp_path):
    weights = write(tmp_path).with_suffix(".pdiparams")
    weights.unlink()
    if content is not None:
        weights.write_bytes(content)
    message = refusal(tmp_path)
    assert cause in message
    assert str(weights) in message


@in_both_formats
def test_every_truncation_of_the_graph_is_named(write, tmp_path):
    graph = write(tmp_path)
    content = graph.read_bytes()
    for length in range(len(content)):
        graph.write_bytes(content[:length])
        assert f"cannot read {graph} as a Paddle model" in refusal(graph)


def test_limits(tmp_path):
    graph = write_json(tmp_path)
    document = json.loads(graph.read_text())
    block = document["program"]["regions"][0]["blocks"][0]
    inner = {"ops": []}
    for _ in range(9):
        regions = [{"blocks": [inner]}, {"blocks": [{"ops": []}]}]
        inner = {"ops": [{"#": "1.if", "A": [], "I": [{"%": 3}], "O": [], "regions": regions}]}
    block["ops"] += inner["ops"]
    graph.write_text(json.dumps(document))
    assert "nested more than 8 deep" in refusal(graph)
    graph.write_text("[" * 100_000)
    assert "deeper than the limit of 8 levels" in refusal(graph)
    with graph.open("wb") as file:
        file.truncate(loading.LARGEST_GRAPH + 1)
    assert "limit of 128 MiB" in refusal(graph)


@in_both_formats
def test_all_problems_come_in_one_error_and_leave_no_file(write, tmp_path):
    """Field case 33."""
    steps = [
        ("fft_c2c", {}),
        ("relu", {"fuse_activation": "gelu", "use_cudnn": True, "fuse_relu": False}),
        ("fft_c2c", {}),
        ("round", {"decimals": 2}),
        ("tanh", {"novel": 0}),
    ]
    write(tmp_path, steps)
    before = set(tmp_path.iterdir())
    assert refusal(tmp_path, output=tmp_path / "out.onnx").splitlines()[1:] == [
        "  fft_c2c: no translation (2 times)",
        "  relu: attribute fuse_activation = 'gelu' is not handled",
        "  round: decimals = 2",
        "  tanh: attribute novel = 0 is not handled",
    ]
    assert set(tmp_path.iterdir()) == before
    assert gc.isenabled()


def test_an_unread_input_is_refused(tmp_path):
    assert "relu: input Bias is not handled" in refusal(
        write_pdmodel(tmp_path, [("relu", {"Bias": ["w_2"]})])
    )


def test_the_saved_model_is_the_returned_one(tmp_path):
    weights = WEIGHTS | {"w_10": np.arange(80_000, dtype=np.float32).reshape(-1, 2)}
    model = export(write_json(tmp_path, weights=weights), tmp_path / "out.onnx")
    assert load_model(tmp_path / "out.onnx") == model
    x = np.eye(2, 40_000, 20_000, np.float32)
    got = ortops.InferenceSession(tmp_path / "out.onnx").run(None, {"x": x})
    assert got[0].tolist() == [[40_001, 39_971], [40_003, 39_973]]


def test_a_model_is_never_overwritten(tmp_path):
    graph = write_json(tmp_path)
    content = graph.read_bytes()
    assert "choose a name such as model.onnx" in refusal(tmp_path, output=graph)
    assert graph.read_bytes() == content


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_TRANSLATIONS", dict(registry._TRANSLATIONS))


@pytest.mark.usefixtures("own_registry")
def test_a_users_translation(tmp_path):
    @translates("soft_cap", "soft_cap(X, limit=cap) -> Out")
    def soft_cap(g, x, *, limit):
        if limit <= 0:
            raise Unsupported(f"limit = {limit}")
        return g.op("Tanh", x / limit) * limit

    assert all("soft_cap" in names for names in supported_operators().values())
    for write, attributes in [(write_json, {"limit": 30.0}), (write_pdmodel, {"cap": 30.0})]:
        model = export(write(tmp_path, [("relu", {}), ("soft_cap", attributes)]))
        np.testing.assert_allclose(result_of(model), np.tanh(expected(X) / 30) * 30, rtol=1e-6)
    assert "soft_cap: limit = 0.0" in refusal(write_json(tmp_path, [("soft_cap", {"limit": 0.0})]))
    with pytest.raises(OrtopsError, match="expected"):
        translates("soft_cap(X")(soft_cap)


@pytest.mark.usefixtures("own_registry")
def test_a_result_that_onnx_runtime_cannot_load_is_refused(tmp_path):
    translates("odder")(lambda g, x: g.op("Relu", g.cast(x, np.int16)))
    assert "cannot load the result" in refusal(write_json(tmp_path, [("odder", {})]))


def command(*arguments):
    """`ortops`, where Paddle cannot be imported."""
    program = "import sys; sys.modules['paddle'] = None; from ortops.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True
    )


def test_command(tmp_path):
    noisy_choice = "gumbel_softmax", {"temperature": 1.0, "hard": True, "axis": 1}
    write_pdmodel(tmp_path, [noisy_choice, ("reduce_max", {"dim": 1, "keep_dim": False})])
    done = command("export", tmp_path, "-o", tmp_path / "out.onnx")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[1:] == [
        "  input  x: float32 [x_dim0, 3]",
        "  output y1: float32 [x_dim0]",
        "It needs the ortops library for: GumbelSoftmax (1)",
    ]
    np.testing.assert_array_equal(result_of(load_model(tmp_path / "out.onnx")), [1, 1, 1])
    standard = command("export", tmp_path, "-o", tmp_path / "out.onnx", "--prefer-standard")
    assert standard.stdout.splitlines()[-1] == "It runs without the ortops library."


def test_command_fails_with_status_2(tmp_path):
    failed = command("export", tmp_path, "-o", tmp_path / "out.onnx")
    assert (failed.returncode, failed.stdout) == (2, "")
    assert failed.stderr.startswith(f"error: {tmp_path} holds no .pdmodel,")

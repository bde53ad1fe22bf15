"""What a command writes must harm nothing that it reads."""

import os
from pathlib import Path

import pytest

from ortops.graph.files import save_model
from support.command import run_command
from support.small_detector import detector

pytestmark = pytest.mark.usefixtures("workplace")

PHOTOS = ("--inputs", "my photos")
COMMANDS = [("shapes",), ("optimize",), ("quantize", "--no-check", *PHOTOS)]


def assert_refused(message, *arguments):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = contents()
    status, _, err = run_command(*arguments)
    assert (status, contents()) == (2, before) and message in err


@pytest.mark.parametrize("command", COMMANDS)
def test_a_renamed_model_keeps_its_weights(command):
    save_model(detector(), "model.onnx", external_weights=True)
    Path("model.onnx").rename("backup.onnx")
    assert_refused("would replace model.onnx.data", *command, "-o", "model.onnx.data", "backup.onnx")
    assert_refused("holds weights of backup.onnx", *command, "-o", "model.onnx.data", "right.onnx")
    before = Path("model.onnx.data").read_bytes()
    assert run_command(*command, "-o", "model.onnx", "backup.onnx").status == 0
    assert Path("model.onnx.data").read_bytes() == before


@pytest.mark.parametrize("command", ["optimize", "quantize"])
def test_an_input_is_not_replaced(command):
    assert_refused("would replace my photos/2.png", command, "right.onnx", *PHOTOS, "-o", "my photos/2.png")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_file_is_replaced(command, make):
    make("taken")
    assert_refused("a folder, a device or a pipe", *command, "-o", "taken", "right.onnx")


def test_weights_are_as_readable_as_their_model_and_a_private_model_stays_so():
    model, weights = Path("model.onnx"), Path("model.onnx.data")
    save_model(detector(), model, external_weights=True)
    assert weights.stat().st_mode == model.stat().st_mode == Path("my photos/0.png").stat().st_mode
    model.chmod(0o640)
    assert run_command("optimize", model, "-o", model).status == 0
    assert weights.stat().st_mode & 0o777 == model.stat().st_mode & 0o777 == 0o640

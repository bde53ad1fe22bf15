"""What reaches the terminal is text, and nobody needs to be reading it."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import ortops
from support.command import run_command
from support.graphs import parse

NAME = "a\x1b]0;title\x07\x9b2J\r\u202eb"
PROGRAM = [sys.executable, "-c", "from ortops.cli import main; main()"]
VALIDATE = ["validate", "m.onnx", "--against", "m.onnx", "--inputs", "in.npz"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", x=np.float32([1, 2, 3, 4]))
    onnx.save(model(4), "m.onnx")


def model(size):
    result = parse(f"(float[4] x) => (float[N] y) <int64[1] s = {{{size}}}> {{ y = Reshape(x, s) }}")
    result.graph.node[0].name = result.graph.node[0].output[0] = result.graph.output[0].name = NAME
    return result


def is_text(output):
    return output.replace("\n", "").isprintable()


@pytest.mark.parametrize("size", [4, 3])
@pytest.mark.parametrize(
    "command",
    [
        ["shapes", "m.onnx"],
        ["bench", "m.onnx"],
        ["optimize", "m.onnx", "-o", NAME],
        VALIDATE,
        [NAME],
        ["shapes", NAME],
    ],
)
def test_names_are_spelled_out(command, size, capfd):
    onnx.save(model(size), "m.onnx")
    done = run_command(*command)
    assert done.out + done.err
    assert is_text(done.out + done.err + "".join(capfd.readouterr()))


def test_an_exception_spells_names_out_too():
    with pytest.raises(ortops.OrtopsError, match=r"a\\x1b\]0;title") as caught:
        ortops.infer_shapes(model(3))
    assert is_text(str(caught.value))


@pytest.mark.parametrize("how", ["no reader", "closed"])
def test_without_a_reader_the_status_and_the_files_are_the_same(how, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    close = (lambda: os.closerange(1, 3)) if how == "closed" else None
    command = [*PROGRAM, *VALIDATE, "--report", "r.html"]
    assert subprocess.run(command, stdout=writer, stderr=writer, preexec_fn=close).returncode == 0
    os.close(writer)
    assert "</html>" in (tmp_path / "r.html").read_text()

"""The manual's `ortops` commands run as written, and its other commands name scripts that exist."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from ortops.models.region_classifier import EXAMPLE_PHOTO
from support.command import run_command
from support.graphs import parse

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

# Its scores are far from any threshold, so int8 finds the same boxes.
DETECTOR = """(float[1, 3, 32, 32] image) => (float[M, 4] boxes, float[M] scores)
    <float[2, 3, 1, 1] w = {1, 1, 1, 0.5, -0.2, 0.1}, float[2, 4] anchors = {0, 0, 9, 9, 12, 12, 30, 30},
     int64[1] flat = {-1}, int64[1] zero = {0}, int64[2] front = {0, 1}, int64 two = {2}> {
    map = Conv(image, w)  mean = GlobalAveragePool(map)  logits = Reshape(mean, flat)  all = Sigmoid(logits)
    nms_boxes = Unsqueeze(anchors, zero)  nms_scores = Unsqueeze(all, front)
    rows = NonMaxSuppression(nms_boxes, nms_scores, two)  kept = Gather<axis=1>(rows, two)
    boxes = Gather(anchors, kept)  scores = Gather(all, kept) }"""
SAVE_PADDLE_MODEL = """import paddle
paddle.jit.save(paddle.nn.Conv2D(3, 2, 3), "model", [paddle.static.InputSpec([1, 3, 8, 8], name="image")])"""


def split(lines):
    commands = (part.removeprefix("$ ") for line in lines for part in line.split(" && "))
    return [shlex.split(command.removeprefix(".venv/bin/"), comments=True) for command in commands]


def in_blocks(page, program):
    """The lines of a page's shell blocks that start with `program`, a regular expression, in words."""
    blocks = (text for kind, text in BLOCK.findall(page.read_text()) if kind in ("", "sh", "console"))
    return starting_with(program, "\n".join(blocks).replace("\\\n", "").splitlines())


def in_prose(page, program):
    return starting_with(program, re.findall(r"`([^`]+)`", BLOCK.sub("", page.read_text())))


def starting_with(program, lines):
    pattern = re.compile(rf"(^|^\$ | && )(\.venv/bin/)?({program})(\s|$)")
    return [words for words in split(filter(pattern.search, lines)) if re.fullmatch(program, words[0])]


def after(words, *options):
    return [words[index + 1] for index, word in enumerate(words[:-1]) if word in options]


@pytest.fixture(scope="module")
def paddle_model(tmp_path_factory):
    pytest.importorskip("paddle.inference")
    folder = tmp_path_factory.mktemp("paddle")
    subprocess.run([sys.executable, "-c", SAVE_PADDLE_MODEL], cwd=folder, check=True)
    return folder


def provide(path, command, request):
    """Makes a file that the page takes for granted."""
    if path.suffix == ".onnx":
        onnx.save(parse(DETECTOR), path)
    elif path.suffix:
        shutil.copy(EXAMPLE_PHOTO, path)
    elif command == "export":
        shutil.copytree(request.getfixturevalue("paddle_model"), path)
    else:
        path.mkdir()
        shutil.copy(EXAMPLE_PHOTO, path)


@pytest.mark.parametrize("page", [p for p in PAGES if in_blocks(p, "ortops")], ids=lambda page: page.stem)
def test_commands_in_blocks_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    for _, command, *arguments in in_blocks(page, "ortops"):
        outputs = after(arguments, "-o", "--output", "--report")
        for name in arguments:
            if name.endswith((".onnx", ".jpg", ".png", "/")) and not (name in outputs or Path(name).exists()):
                provide(Path(name), command, request)
        status, out, err = run_command(command, *arguments)
        if "cannot download" in err:
            pytest.skip(err)
        assert status == 0, (command, arguments, out, err)
        if command == "demo":
            outputs = re.findall(r"ortops-demo\.\w+", page.read_text())
        assert all(Path(name).stat().st_size for name in outputs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_in_prose_have_these_options(page):
    for _, *words in in_prose(page, "ortops"):
        status, usage, _ = run_command(*words[:1], "--help")
        assert status == 0, words
        assert {word for word in words if word.startswith("-")} <= set(re.findall(r"-[\w-]+", usage)), words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_scripts_exist_and_have_these_options(page):
    """Benchmarks, training, builds and whole test runs take too long to be run from here."""
    programs = r"python3?|pytest|pip|c\+\+|scripts/\w+|\.ci/\w+"
    for words in in_blocks(page, programs) + in_prose(page, programs):
        paths = [
            word for word in words if word.startswith(("benchmarks/", "docs/", "scripts/", "tests/", ".ci/"))
        ]
        modules = [name for name in after(words, "-m") if name.startswith(("benchmarks.", "ortops.models."))]
        paths += [name.removeprefix("ortops.").replace(".", "/") + ".py" for name in modules]
        assert all((ROOT / path).exists() for path in paths), words
        for group in after(words, "--group") if words[0] == "pip" else []:
            assert f"\n{group} = [" in (ROOT / "pyproject.toml").read_text()
        if words[0] == "python" and paths:
            source = (ROOT / paths[0]).read_text()
            declared = re.findall(r'(?<=["/])--[\w-]+(?=["/])', source)
            assert {word for word in words if word.startswith("--")} <= set(declared), words

"""Damaged files never crash or hang the exporter, exhaust its memory, or raise anything but OrtopsError."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import paddle_fuzzing
from support.paddle_files import write_json, write_pdmodel
from support.shared_data import SHARED, needs_shared


def fuzz(count, graphs):
    command = [sys.executable, paddle_fuzzing.__file__, str(count), *map(str, graphs)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-3000:]
    converted, refused = map(int, done.stdout.split())
    assert converted + refused == count * len(graphs)
    assert refused > converted / 10 > 0


def legacy_graphs(folder):
    with zipfile.ZipFile(Path(__file__).with_name("legacy_models.zip")) as archive:
        archive.extractall(folder)
    return sorted(folder.glob("*.pdmodel"))


def test_small_models(tmp_path):
    fuzz(100, [write_json(tmp_path, stem="a"), write_pdmodel(tmp_path, stem="b")])


def test_every_kind_of_operator(tmp_path):
    fuzz(2, legacy_graphs(tmp_path))


@pytest.mark.slow
@needs_shared
def test_at_length(tmp_path):
    fuzz(60, legacy_graphs(tmp_path))
    fuzz(300, [path for suffix in ("json", "pdmodel") for path in SHARED.glob(f"paddle_models/*/*.{suffix}")])
    fuzz(60, list(SHARED.glob("detectors/*_json/*.json")))

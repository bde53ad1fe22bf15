"""Holds the exporter to the cases that a release of Paddle wrote with support/paddle_cases.

To record the cases of the older releases again, run `python -m support.paddle_releases` in tests/, with the
variables below set. A release whose variable is not set keeps its cases.
"""

import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from ortops.exporters.paddle import export
from support.paddle_models import assert_same, session

ARCHIVE = Path(__file__).parents[1] / "paddle" / "recorded_cases.zip"
CHANGING = "rounding|activations|nearest|rare_edges|grid_sample"  # from one release of Paddle 3 to the next
# The variable that names each release's Python, and the families that are recorded.
RELEASES = {
    "1.8": ("PADDLE1_PYTHON", ".*"),
    "2.6": ("PADDLE2_PYTHON", "(?!written).*"),
    "3.0": ("PADDLE30_PYTHON", f"{CHANGING}|slice.*|text_recogniser"),
    "3.1": ("PADDLE31_PYTHON", CHANGING),
    "3.2": ("PADDLE32_PYTHON", CHANGING),
}


def generate(python, folder, seeds, patterns=()):
    command = [python, "-m", "support.paddle_cases", str(folder), str(seeds), *patterns]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stderr[-3000:]


def compare(case, **options):
    with np.load(case / "io.npz") as arrays:
        inputs = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
        expected = [arrays[key] for key in arrays if key.startswith("out:")]
        model = export(case, **options)
        names = [output.name for output in model.graph.output]
        expected += [
            arrays[f"lod:{names.index(name.removesuffix('.rois_num'))}"] for name in names[len(expected) :]
        ]
    assert_same(session(model).run(None, inputs), expected)


def extract(release, folder):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith(f"{release}/")])
    return folder / release


def record(folder):
    for release, (variable, pattern) in RELEASES.items():
        if variable in os.environ:
            generate(os.environ[variable], folder / release, 3, [pattern])
        else:
            extract(release, folder)
    with zipfile.ZipFile(ARCHIVE, "w") as archive:
        for path in sorted(folder.glob("*/*/*")):
            if (path.parent / "io.npz").exists() and path.suffix != ".info":
                name = path.relative_to(folder).as_posix()
                archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))

"""The test programs as Paddle 2.6.2 saved them, since Paddle 3 cannot build most legacy operators.

To renew the archive, run `python -m support.paddle_archive` in tests/ with that version.
"""

import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import paddle

from support.paddle_cases.drawing import without_callstacks
from support.paddle_programs import LEGACY_PROGRAMS
from support.paddle_saving import save

ARCHIVE = Path(__file__).parents[1] / "paddle" / "legacy_models.zip"
# Paddle 3 runs these files with other results or crashes, so the archive holds Paddle 2's results too.
RECORDED = ("rounding", "slices", "legacy_only")


def extract(name, folder):
    with zipfile.ZipFile(ARCHIVE) as archive:
        return archive.extract(f"{name}.pdmodel", folder)


def recorded(name):
    with zipfile.ZipFile(ARCHIVE) as archive, np.load(archive.open(f"{name}.npz")) as arrays:
        return list(arrays.values())


def recorded_results(folder, inputs):
    paddle.enable_static()
    executor, results = paddle.static.Executor(), io.BytesIO()
    program, _, outputs = paddle.static.load_inference_model(str(folder / "model"), executor)
    np.savez(results, *executor.run(program, {f"x{at}": array for at, array in enumerate(inputs)}, outputs))
    paddle.disable_static()
    return results.getvalue()


def renew_archive(folder):
    files = {}
    for name, program in LEGACY_PROGRAMS.items():
        files[f"{name}.pdmodel"] = without_callstacks(save(*program, folder) / "model.pdmodel")
        if name in RECORDED:
            files[f"{name}.npz"] = recorded_results(folder, program[1])
    with zipfile.ZipFile(ARCHIVE, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        renew_archive(Path(scratch))

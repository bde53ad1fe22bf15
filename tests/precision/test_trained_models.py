"""The trained detectors in float16, rounded on the CPU as a GPU would. docs/precision.md has the figures."""

import pytest

import ortops
from ortops.models import rfcn, yolo
from ortops.models.digits.evaluation import write_scenes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("build", [rfcn.build, yolo.build], ids=["R-FCN", "YOLO"])
def test_the_digit_detectors_keep_their_map(tmp_path, build):
    model, (scenes, annotations) = build(), write_scenes(tmp_path, 100)
    half = ortops.optimize(model, precision="float16")
    report = ortops.validate(half, model, scenes, annotations=annotations, precision="float16")
    assert report.verdict == "pass", report.summary()
    assert report.accuracy.candidate.map == pytest.approx(report.accuracy.reference.map, abs=1e-3)
    assert half.ByteSize() < 0.55 * model.ByteSize()

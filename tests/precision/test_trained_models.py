"""The trained detectors in float16, rounded on the CPU as a GPU would. docs/precision.md has the figures."""

import pytest

import ortops
from ortops.models import rfcn, yolo
from ortops.models.digits.evaluation import write_scenes
from ortops.validation import Tolerances

pytestmark = pytest.mark.slow


# R-FCN rounds its proposals to whole pixels, so the least change to one may move a detection.
@pytest.mark.parametrize(("build", "share"), [(rfcn.build, 0.003), (yolo.build, 0)], ids=["R-FCN", "YOLO"])
def test_the_digit_detectors_keep_their_map(tmp_path, build, share):
    model, (scenes, annotations) = build(), write_scenes(tmp_path, 100)
    half, tolerances = ortops.optimize(model, precision="float16"), Tolerances.of("float16", share=share)
    report = ortops.validate(half, model, scenes, annotations=annotations, tolerances=tolerances)
    assert report.verdict == "pass", report.summary()
    assert report.accuracy.candidate.map == pytest.approx(report.accuracy.reference.map, abs=1e-3)
    assert half.ByteSize() < 0.55 * model.ByteSize()

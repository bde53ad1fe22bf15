"""Faults in real graphs: the biases of one branch of the head are shifted at a time."""

import copy
import re

import numpy as np
import onnx
import pytest

import ortops
from ortops.inputs import read_inputs
from ortops.models import yolo
from ortops.validation import Tolerances
from support import output_layouts
from support.what_users_see import sees_a_change


def shifted(model, name, by):
    model = copy.deepcopy(model)
    [tensor] = (each for each in model.graph.initializer if each.name == name)
    biases = onnx.numpy_helper.to_array(tensor)
    # Unequal shifts, since a softmax would cancel equal ones.
    change = by * np.random.default_rng(0).normal(size=biases.shape)
    tensor.CopyFrom(onnx.numpy_helper.from_array(biases + change.astype(np.float32), name))
    return model


def outputs_of(model, feeds):
    session = ortops.InferenceSession(model, optimize=False)
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, feeds), strict=True))


@pytest.fixture(scope="module")
def scenes():
    return {"images": np.vstack([yolo.scenes.generate(seed).pixels for seed in range(6)])}


@pytest.mark.parametrize("nms", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("branch", ["box8", "box16", "class8", "class16"])
def test_the_trained_detector(scenes, branch, nms, monkeypatch):
    monkeypatch.setattr(output_layouts, "CLASSES", 10)
    model, raw, name = yolo.build(nms=nms), yolo.build(), f"heads.{branch}.bias"
    want = outputs_of(raw, scenes)
    ortops.validate(shifted(model, name, 1e-5), model, scenes).assert_passed()
    for by, precision in ((0.3, "float32"), (6, "int8")):
        got = outputs_of(shifted(raw, name, by), scenes)
        assert sees_a_change(output_layouts.YoloV8("detect").see, got, want, 6, Tolerances.of(precision))
        report = ortops.validate(shifted(model, name, by), model, scenes, precision=precision)
        assert report.verdict == "fail" and branch in report.trace.first.node


@pytest.mark.slow
@pytest.mark.parametrize("nms", [None, True])
@pytest.mark.parametrize("task", ["", "-seg", "-pose", "-obb"])
def test_ultralytics(task, nms, tmp_path):
    pytest.importorskip("ultralytics")
    from support import real_detectors

    model = onnx.load(real_detectors.ultralytics(tmp_path, f"yolo11n{task}", nms=nms))
    inputs = list(read_inputs(model, real_detectors.photos(tmp_path)))
    # The last layers for boxes, classes and the task itself, on each of three levels.
    names = [each.name for each in model.graph.initializer if re.search(r"cv[234]\.\d\.2\.bias", each.name)]
    assert len(names) == (9 if task else 6)
    for name in names:
        ortops.validate(shifted(model, name, 1e-6), model, inputs).assert_passed()
        faulty = shifted(model, name, 0.3)
        pairs = (
            zip(outputs_of(faulty, each).values(), outputs_of(model, each).values(), strict=True)
            for each in inputs
        )
        if any(not np.allclose(got, want, atol=0.2) for pair in pairs for got, want in pair):
            assert ortops.validate(faulty, model, inputs).verdict == "fail", name

"""`quantize` measures its result, and gives none that loses detections."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ortops
from ortops.quantization import TooLossy, quantize_with_report
from ortops.quantization.search import fewest_that_pass
from ortops.validation import Kind, Tolerances
from support.command import run_command
from support.graphs import parse

# Each of four pixels scores a box. Beside the huge channel of `wide`, 8 bits lose the one that counts.
DETECTOR = """(float[1, 2, 2, 2] x) => (float[4, 4] boxes, float[4] scores) <int64[1] flat = {-1}> {
    first = Conv(x, same)  a = Abs(first)  wide = Conv(a, uneven)  b = Abs(wide)  c = Tanh(b)
    last = Conv(c, pick)  scores = Reshape(last, flat)  boxes = Identity(anchors) }"""


def detector():
    model = parse(DETECTOR)
    weights = {"same": np.eye(2), "uneven": np.diag([1, 1e4]), "pick": np.array([[0.95, 0]])}
    arrays = {name: array[..., None, None] for name, array in weights.items()}
    arrays["anchors"] = np.arange(4)[:, None] * 20 + [0, 0, 10, 10]
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(a), name) for name, a in arrays.items())
    return model


def inputs(count, gain=1):
    arrays = np.random.default_rng(0).uniform(0.7, 1, (count, 1, 2, 2, 2)) * gain
    return [{"x": np.float32(array)} for array in arrays]


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(detector(), "float.onnx")
    (tmp_path / "inputs").mkdir()
    for index, feeds in enumerate(inputs(8)):
        np.savez(f"inputs/{index}.npz", **feeds)
    return "quantize", "float.onnx", "--inputs", "inputs", "-o", "int8.onnx"


@pytest.mark.parametrize(("count", "measured"), [(7, 7), (8, 4)])
def test_the_harmful_layer_is_found_and_left_in_float(count, measured):
    result = quantize_with_report(detector(), inputs(count))
    assert result.in_float == ["wide"] and len(result.damage) == 3
    assert (result.report.inputs, result.is_held_out) == (measured, measured < count)
    assert result.report.counts[Kind.MATCHED] == 4 * measured
    assert ortops.validate(result.model, detector(), inputs(20), precision="int8")


def test_without_the_check_the_detections_are_lost():
    model = ortops.quantize(detector(), inputs(8), check=False)
    assert ortops.validate(model, detector(), inputs(8), precision="int8").verdict == "fail"


def test_held_out_inputs_are_not_calibrated_on():
    samples = inputs(8, gain=0.4)
    samples[1::2] = inputs(4, gain=3)
    with pytest.raises(TooLossy) as caught:
        ortops.quantize(detector(), samples)
    assert caught.value.report.differing == 16


def test_a_stream_that_reuses_its_arrays():
    def stream(array):
        for feeds in inputs(4) + inputs(1, gain=0):
            array[:] = feeds["x"]
            yield {"x": array}

    result = quantize_with_report(detector(), stream(np.empty((1, 2, 2, 2), np.float32)))
    assert result.report.counts[Kind.MATCHED] == 16


def test_inputs_without_detections_point_at_the_preprocessing():
    with pytest.raises(ortops.OrtopsError, match=r"detects nothing.*--mean"):
        ortops.quantize(detector(), inputs(8, gain=0.01))


def test_all_inputs_measure_if_the_held_out_ones_are_empty():
    samples = inputs(8)
    samples[1::2] = inputs(4, gain=0)
    result = quantize_with_report(detector(), samples)
    assert (result.report.inputs, result.is_held_out) == (8, False)


def test_tolerances_set_the_bound():
    with pytest.raises(TooLossy, match="rescored"):
        ortops.quantize(detector(), inputs(2), tolerances=Tolerances(score=1e-7))


@pytest.mark.parametrize("most", [0, 1, 2, 5, 100])
def test_the_search_ends_near_the_fewest(most):
    for needed in range(1, most + 1):
        assert needed <= fewest_that_pass(needed.__le__, most) <= min(most, needed * 8 / 7 + 1)
    assert fewest_that_pass(most.__lt__, most) is None


def test_the_command_says_what_it_kept(command):
    status, out, _ = run_command(*command)
    assert status == 0 and "int8.onnx on CPU" in out
    for text in ("2 of 3 in int8", "4 inputs, not calibrated on", "16 kept, 0 lost, 0 added", "float  wide"):
        assert text in out
    assert "MB after" in out and "ms after" in out
    assert json.loads(run_command(*command, "--json")[1])["detections"]["matched"] == 16


def test_the_command_writes_no_model_that_fails(command, tmp_path):
    (output := tmp_path / "int8.onnx").write_text("earlier")
    status, out, err = run_command(*command, "--score-tolerance", "1e-7")
    assert status == 1 and out.startswith("FAIL") and "nothing was written" in err
    assert run_command(*command, "--no-check", "--json").status == 2
    assert output.read_text() == "earlier"
    status, out, _ = run_command(*command, "--no-check")
    assert status == 0 and "3 of 3 in int8" in out and onnx.load(output).graph.node

import ast
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import ortops
from ortops.models import yolo
from ortops.models.yolo import architecture, scenes

SIZE = (208, 144)
BATCH = [scenes.generate(seed, SIZE) for seed in range(6)]
PIXELS = np.vstack([scene.pixels for scene in BATCH])


def raw_output(model, pixels):
    """In plain ONNX Runtime: the model needs no operator of ours."""
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(["output0"], {"images": pixels})[0]


@pytest.fixture(scope="module")
def model():
    return yolo.build()


def test_the_model_is_small_valid_and_needs_no_torch(model):
    assert architecture.WEIGHTS.stat().st_size < 1_000_000
    onnx.checker.check_model(model, full_check=True)
    code = "import sys; sys.modules['torch'] = None; from ortops.models import yolo; yolo.build()"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


def test_the_file_describes_itself(model):
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert (metadata["task"], metadata["stride"]) == ("detect", "16")
    assert ast.literal_eval(metadata["names"]) == dict(enumerate("0123456789"))
    assert onnx.helper.printable_value_info(model.graph.output[0]) == "%output0[FLOAT, Nx14xanchors]"


def test_both_levels_find_the_digits_of_a_batch_at_another_size(model):
    raw = raw_output(model, PIXELS)
    fine_anchors = SIZE[0] * SIZE[1] // 8**2
    assert raw.shape == (len(BATCH), 14, fine_anchors + fine_anchors // 4)
    found_on_fine_level = []
    for scene, channels in zip(BATCH, raw, strict=True):
        centres, sizes, scores = np.split(channels.T, [2, 4], axis=1)
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
        for box, label in zip(scene.boxes, scene.labels, strict=True):
            near_scores = scores[:, label] * (np.abs(corners - box).max(1) < 4)
            if near_scores.max() > 0.5:
                found_on_fine_level.append(near_scores.argmax() < fine_anchors)
    assert len(found_on_fine_level) > 0.9 * sum(len(scene.labels) for scene in BATCH)
    assert 0.1 < np.mean(found_on_fine_level) < 0.9


def test_a_blank_picture_has_no_digit_at_the_usual_confidence(model):
    assert raw_output(model, np.full((1, 3, 64, 64), 0.5, np.float32))[:, 4:].max() < 0.25


def test_the_model_with_nms_keeps_what_torchvision_keeps_of_the_raw_output(model, torch):
    from torchvision.ops import batched_nms, box_convert

    # Without our convolutions, so that both sides suppress the same numbers.
    rows, counts = ortops.InferenceSession(yolo.build(nms=True), optimize=False).run(None, {"images": PIXELS})
    raw = torch.from_numpy(raw_output(model, PIXELS))
    for own_rows, channels in zip(np.split(rows, counts.cumsum()[:-1]), raw, strict=True):
        labels, anchors = (channels[4:] > 0.05).nonzero().T
        boxes, scores = box_convert(channels[:4, anchors].T, "cxcywh", "xyxy"), channels[4 + labels, anchors]
        expected = torch.column_stack([labels, scores, boxes])[batched_nms(boxes, scores, labels, 0.5)[:100]]
        np.testing.assert_allclose(own_rows, expected[expected[:, 0].argsort(stable=True)], atol=1e-4)


def test_map_is_high_and_the_same_in_pytorch(torch):
    pytest.importorskip("pycocotools")
    from ortops.models.yolo.evaluate import evaluate

    report = evaluate(count=40)
    report.assert_passed()
    assert report.accuracy.candidate.map50 >= 0.95
    assert report.accuracy.candidate.map50 == pytest.approx(report.accuracy.reference.map50, abs=0.001)


def test_the_recipe_is_seeded_and_its_weights_make_the_same_graph(torch, tmp_path):
    from ortops.models.yolo.train import train

    network = train(steps=3)
    torch.testing.assert_close(network.state_dict(), train(steps=3).state_dict(), rtol=0, atol=0)
    assert all(parameter.grad.any() for parameter in network.heads.parameters())
    network.save(tmp_path / "weights.safetensors")
    with torch.no_grad():
        expected = network(torch.from_numpy(PIXELS))["output0"]
    got = raw_output(yolo.build(tmp_path / "weights.safetensors"), PIXELS)
    np.testing.assert_allclose(got[:, :4], expected[:, :4], atol=1e-3)
    np.testing.assert_allclose(got[:, 4:], expected[:, 4:], atol=1e-6)

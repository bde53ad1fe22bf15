import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import ortops
from ortops.models import rfcn
from ortops.models.rfcn import architecture, scenes
from ortops.validation.geometry import iou


@pytest.fixture(scope="module")
def model():
    return rfcn.build()


def test_the_model_is_small_valid_and_needs_no_torch(model):
    assert architecture.WEIGHTS.stat().st_size < 2_000_000
    onnx.checker.check_model(model, full_check=True)
    code = "import sys; sys.modules['torch'] = None; from ortops.models import rfcn; rfcn.build()"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


def test_it_finds_the_digits_of_a_batch_at_another_size(model):
    batch = [scenes.generate(seed, (203, 150)) for seed in range(6)]
    rows, counts = ortops.InferenceSession(model).run(None, {"image": np.vstack([s.pixels for s in batch])})
    found = [
        any(row[0] == label and row[1] > 0.5 and iou(row[2:], box) > 0.5 for row in own_rows)
        for scene, own_rows in zip(batch, np.split(rows, counts.cumsum()[:-1]), strict=True)
        for box, label in zip(scene.boxes, scene.labels, strict=True)
    ]
    assert np.mean(found) > 0.9
    assert sum(found) > 0.9 * (rows[:, 1] > 0.5).sum()


def test_a_blank_picture_has_no_digits(model):
    rows, counts = ortops.InferenceSession(model).run(
        None, {"image": np.full((1, 3, 64, 64), 0.5, np.float32)}
    )
    assert (rows.shape, counts.tolist()) == ((0, 6), [0])


def test_map_is_high_and_the_same_in_pytorch(torch):
    pytest.importorskip("pycocotools")
    from ortops.models.rfcn.evaluate import evaluate

    report = evaluate(count=60)
    report.assert_passed()
    assert report.accuracy.candidate.map50 >= 0.9
    assert report.accuracy.candidate.map50 == pytest.approx(report.accuracy.reference.map50, abs=0.001)


@pytest.mark.parametrize("deformable", [True, False])
def test_the_recipe_is_seeded_and_trains_every_head(torch, tmp_path, deformable):
    from ortops.models.rfcn.network import RFCN
    from ortops.models.rfcn.train import train

    network = train(deformable=deformable, steps=3)
    torch.testing.assert_close(
        network.state_dict(), train(deformable=deformable, steps=3).state_dict(), rtol=0, atol=0
    )
    assert all(head.bias.any() for head in network.heads.values())
    network.save(tmp_path / "weights.safetensors")
    model = rfcn.build(tmp_path / "weights.safetensors")
    assert ("PSRoiPool" in [node.op_type for node in model.graph.node]) != deformable
    ortops.validate(
        model, RFCN.load(tmp_path / "weights.safetensors"), {"image": scenes.generate(0).pixels}
    ).assert_passed()


@pytest.mark.slow
def test_exporting_the_network_gives_the_same_detector(torch, model):
    from ortops.models.rfcn.network import RFCN

    exported = ortops.exporters.torch.export(RFCN.load(), torch.zeros(1, 3, 64, 64))
    pixels = np.vstack([scenes.generate(seed, (203, 150)).pixels for seed in range(3)])
    ortops.validate(exported, model, {"image": pixels}).assert_passed()


def test_boxes_with_the_same_bins_get_the_same_scores(model):
    """Otherwise rounding, and not the order of the boxes, would decide which of them is kept."""
    names = [node.name for node in model.graph.node]
    vote = helper.make_graph(
        model.graph.node[names.index("box_bins") + 1 : names.index("scores") + 1],
        "vote",
        [helper.make_tensor_value_info("class_bins", onnx.TensorProto.FLOAT, None)],
        [onnx.ValueInfoProto(name="scores")],
        model.graph.initializer,
    )
    session = ortops.InferenceSession(helper.make_model(vote, ir_version=9, opset_imports=model.opset_import))
    bins = np.random.default_rng(0).normal(size=(1, 11, 3, 3)).astype(np.float32).repeat(50, axis=0)
    [scores] = session.run(None, {"class_bins": bins})
    assert (scores == scores[0]).all()

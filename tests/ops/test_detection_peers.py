"""The suppression operators against the kernels that they stand in for."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from support.calls import assert_same
from support.strategies import detection as calls

SEEDS = range(24)


def examples(make, **options):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        yield make(rng, *rng.integers(1, [4, 6, 120]), **options)


def in_paddle(kernel, inputs, example, attributes):
    paddle = pytest.importorskip("paddle")
    tensors = [None if array is None else paddle.to_tensor(array) for array in inputs]
    flags = {"normalized", "use_gaussian", "pixel_offset"}
    values = [
        bool(example.attributes[n]) if n in flags else example.attributes[n] for n in attributes.split()
    ]
    return [output.numpy() for output in getattr(paddle._C_ops, kernel)(*tensors, *values)]


@pytest.mark.parametrize("own_boxes", [False, True])
@pytest.mark.parametrize("coarse", [False, True])
def test_multi_class_nms_equals_paddle(backend, own_boxes, coarse):
    attributes = "score_threshold nms_top_k keep_top_k nms_threshold normalized nms_eta background_label"
    for example in examples(calls.multi_class_nms, coarse=coarse, own_boxes=own_boxes):
        inputs = map(example.inputs.get, ["boxes", "scores", "rois_num"])
        rows, index, counts = in_paddle("multiclass_nms3", inputs, example, attributes)
        assert_same(backend.run(example), [rows, counts, index])


def test_matrix_nms_equals_paddle(backend):
    attributes = "score_threshold nms_top_k keep_top_k post_threshold use_gaussian gaussian_sigma"
    for example in examples(calls.matrix_nms):
        inputs = example.inputs.values()
        rows, index, counts = in_paddle(
            "matrix_nms", inputs, example, f"{attributes} background_label normalized"
        )
        assert_same(backend.run(example), [rows, counts, index], rtol=2e-7)  # expf differs between libraries.


def test_generate_proposals_equals_paddle(backend):
    attributes = "pre_nms_top_n post_nms_top_n nms_threshold min_size nms_eta pixel_offset"
    for example in examples(
        lambda rng, batch, kinds, size: calls.generate_proposals(rng, batch, kinds, 1 + size // 9, 7)
    ):
        inputs = example.inputs | {
            "variances": example.inputs.get("variances", np.ones_like(example.inputs["anchors"]))
        }
        rois, scores, counts = in_paddle("generate_proposals", inputs.values(), example, attributes)
        images = np.repeat(np.arange(len(counts)), counts)
        # Paddle pads an empty image with zeros, and leaves rows unsorted when it does not suppress.
        rows = (
            np.lexsort((-scores[:, 0], images))
            if example.attributes["nms_threshold"] <= 0
            else np.arange(len(rois))
        )
        rows = rows[rois[rows].any(1) | scores[rows].any(1)]
        counts = np.bincount(images[rows], minlength=len(counts)).astype(np.int32)
        assert_same(backend.run(example), [rois[rows], scores[rows], counts], atol=1e-5)


@pytest.mark.parametrize("box_format", ["corners", "center"])
@pytest.mark.parametrize("coarse", [False, True])
def test_greedy_nms_equals_onnx_runtime(backend, box_format, coarse):
    for example in examples(calls.greedy_nms, coarse=coarse):
        most = example.inputs.get("max_output", np.array([1000]))
        example = example.but(box_format=box_format, groups=None, max_output=most)
        model = example.model()
        [node] = model.graph.node
        centred = int(box_format == "center")
        node.CopyFrom(
            helper.make_node("NonMaxSuppression", node.input, node.output, center_point_box=centred)
        )
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), backend.options(1), ["CPUExecutionProvider"]
        )
        assert_same(backend.run(example), session.run(None, example.feeds))


@pytest.mark.parametrize("coarse", [False, True])
def test_greedy_nms_equals_torchvision(backend, coarse):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        count, threshold = rng.integers(200), rng.choice([0, 0.2, 0.5, 0.6])
        rounded = np.float32(threshold)
        rounded = np.nextafter(rounded, np.float32(0)) if float(rounded) > threshold else rounded
        example = calls.greedy_nms(rng, 1, 1, count, coarse).but(
            box_format="ordered",
            iou_threshold=np.array(rounded),
            max_output=None,
            score_threshold=None,
            groups=None,
        )
        boxes = torch.from_numpy(example.inputs["boxes"][0])
        expected = torchvision.ops.nms(boxes, torch.from_numpy(example.inputs["scores"][0, 0]), threshold)
        assert backend.run(example)[0][:, 2].tolist() == expected.tolist()

        groups, scores = rng.integers(0, 4, (1, count)), calls.some_scores(rng, 1, 1, count)
        expected = torchvision.ops.batched_nms(
            boxes, torch.tensor(scores[0, 0]), torch.tensor(groups[0]), threshold
        )
        assert backend.run(example.but(groups=groups, scores=scores))[0][:, 2].tolist() == expected.tolist()

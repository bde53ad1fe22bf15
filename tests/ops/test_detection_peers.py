"""The detection operators against the kernels that they stand in for."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from support.calls import Backend, assert_same
from support.strategies import detection as calls

CPU = Backend()  # The reference ties the other backends to this one.
SEEDS = range(40)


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
def test_multi_class_nms_equals_paddle(own_boxes, coarse):
    attributes = "score_threshold nms_top_k keep_top_k nms_threshold normalized nms_eta background_label"
    for example in examples(calls.multi_class_nms, coarse=coarse, own_boxes=own_boxes):
        inputs = map(example.inputs.get, ["boxes", "scores", "rois_num"])
        rows, index, counts = in_paddle("multiclass_nms3", inputs, example, attributes)
        assert_same(CPU.run(example), [rows, counts, index])


def test_matrix_nms_equals_paddle():
    attributes = "score_threshold nms_top_k keep_top_k post_threshold use_gaussian gaussian_sigma"
    for example in examples(calls.matrix_nms):
        inputs = example.inputs.values()
        rows, index, counts = in_paddle(
            "matrix_nms", inputs, example, f"{attributes} background_label normalized"
        )
        assert_same(CPU.run(example), [rows, counts, index], rtol=2e-7)  # expf differs between libraries.


def test_generate_proposals_equals_paddle():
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
        assert_same(CPU.run(example), [rois[rows], scores[rows], counts], atol=1e-5)


@pytest.mark.parametrize("box_format", ["corners", "center"])
@pytest.mark.parametrize("coarse", [False, True])
def test_greedy_nms_equals_onnx_runtime(box_format, coarse):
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
            model.SerializeToString(), CPU.options(1), ["CPUExecutionProvider"]
        )
        assert_same(CPU.run(example), session.run(None, example.feeds))


@pytest.mark.parametrize("coarse", [False, True])
def test_greedy_nms_equals_torchvision(coarse):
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
        assert CPU.run(example)[0][:, 2].tolist() == expected.tolist()

        groups, scores = rng.integers(0, 4, (1, count)), calls.some_scores(rng, 1, 1, count)
        expected = torchvision.ops.batched_nms(
            boxes, torch.tensor(scores[0, 0]), torch.tensor(groups[0]), threshold
        )
        assert CPU.run(example.but(groups=groups, scores=scores))[0][:, 2].tolist() == expected.tolist()


@pytest.mark.parametrize("seed", range(6))
def test_deformable_attention_equals_grid_sample(seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    batch, queries, heads, depth = 2, 70, 3, [32, 16, 5, 48, 136, 37][seed]
    example = calls.deformable_attention(rng, batch, queries, heads, depth, 1 + seed % 4).but(
        coordinates="unit"
    )
    value, shapes, locations, weights = map(torch.from_numpy, example.inputs.values())
    points = example.attributes.get("points_per_level", weights.shape[3] // len(shapes))
    levels = value.permute(0, 2, 3, 1).flatten(0, 1).split(shapes.prod(1).tolist(), -1)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).split(points, 2)
    samples = [
        torch.nn.functional.grid_sample(level.unflatten(-1, shape.tolist()), grid, align_corners=False)
        for level, shape, grid in zip(levels, shapes, grids, strict=True)
    ]
    sums = (torch.cat(samples, -1) * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(-1)
    CPU.check(example, [sums.reshape(batch, heads * depth, queries).transpose(1, 2).numpy()])

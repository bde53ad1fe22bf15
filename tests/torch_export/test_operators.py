"""torchvision's operators and torch's functions, exported once and then run on other sizes."""

from functools import partial

import pytest

pytest.importorskip("torchvision")

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import gumbel_softmax, local_response_norm
from torchvision import ops as vision
from torchvision.ops import batched_nms

from ortops import OrtopsError
from ortops.exporters.torch import export
from ortops.torch import layers
from support.torch_models import Function, assert_same_outputs, our_nodes, run


def boxes(count, extent=60):
    """Some reach beyond the image."""
    return (torch.rand(count, 2, 2) * 1.2 - 0.1).sort(1).values.flatten(1) * extent


def rois(count, batch):
    return torch.cat([torch.randint(batch, (count, 1)), boxes(count)], 1)


def poolings(x, rois):
    return [
        vision.roi_pool(x, rois, (2, 3), 0.25),
        vision.ps_roi_pool(x, rois, (2, 3), 0.25),
        *(vision.ps_roi_align(x, rois, (2, 3), 0.25, ratio) for ratio in (-1, 2)),
        *(vision.roi_align(x, rois, (2, 3), 0.25, r, aligned) for r in (-1, 2) for aligned in (False, True)),
    ]


@pytest.fixture(scope="module", params=[0, 1], ids=["from no boxes", "from one box"])
def pooling_model(request):
    return export(Function(poolings), (torch.rand(1, 12, 9, 9), rois(request.param, 1)))


def test_each_pooling_is_one_node(pooling_model):
    expected = ["RoiPool", "PSRoiPool", *["PSRoiAlign"] * 2, *["MultiLevelRoiAlign"] * 4]
    assert our_nodes(pooling_model) == expected
    rows = pooling_model.graph.input[1].type.tensor_type.shape.dim[0].dim_param
    for output in pooling_model.graph.output:
        dims = output.type.tensor_type.shape.dim
        assert (dims[0].dim_param, dims[2].dim_value, dims[3].dim_value) == (rows, 2, 3)


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 20), st.integers(1, 20), st.integers(0, 9))
def test_poolings_match_torchvision(pooling_model, seed, batch, height, width, count):
    torch.manual_seed(seed)
    assert_same_outputs(pooling_model, poolings, torch.randn(batch, 12, height, width), rois(count, batch))


def test_roi_align_on_a_known_map_with_other_numbers_of_boxes():
    """Field case 36."""

    def align(x, rois):
        return [vision.roi_align(x, rois, 4, 1, r, aligned) for r in (-1, 2) for aligned in (True, False)]

    g = torch.arange(16.0).view(1, 1, 4, 4)
    corners = torch.tensor([[0, 0, 4, 4], [2, 2, 2, 2], [0, 0, 3, 3], [1, 0.5, 2, 3.5], [-2, -2, 6, 6]])
    five = nn.functional.pad(corners, (1, 0))
    model = export(Function(align), (g, five[:1]))
    for count in (0, 5):
        assert_same_outputs(model, align, g, five[:count])
    aligned, unaligned, sampled_twice, _ = run(model, g, five)
    np.testing.assert_array_equal(aligned[0], g[0])
    assert unaligned[0, 0, 0, 0] == 2.5
    assert (sampled_twice[1] == 7.5).all()  # An adaptive grid has no sample in a box without area.


class Pyramid(nn.Module):
    def __init__(self, names):
        super().__init__()
        self.pool = vision.MultiScaleRoIAlign(names, (2, 3), -1, canonical_scale=32)

    def forward(self, levels, boxes):
        return self.pool(levels, boxes, [(64, 64)] * len(boxes))


def levels(size, strides=(4, 8, 16)):
    return {
        str(index): torch.randn(2, 3, size // stride, size // stride) for index, stride in enumerate(strides)
    }


@pytest.fixture(scope="module")
def pyramid():
    torch.manual_seed(0)
    module, example = Pyramid(["0", "1", "2"]), (levels(64), [boxes(3), boxes(3)])
    model = export(module, example)
    assert module.pool.scales is None
    module(*example)
    return model, module


def test_a_pyramid_is_one_node_and_splits_levels_at_the_same_bit(pyramid):
    torch.manual_seed(0)
    model, module = pyramid
    assert our_nodes(model) == ["MultiLevelRoiAlign"]
    sides = torch.cat([side * (1 + torch.arange(-60, 20) * 2.0**-24) for side in (16, 32)])
    borderline = torch.stack([0 * sides, 0 * sides, sides, sides.round()], 1)
    assert module.pool.map_levels([borderline]).unique_consecutive().tolist() == [0, 1, 2]
    for first, second in [(borderline, boxes(40, 96)), (boxes(0), boxes(5)), (boxes(0), boxes(0))]:
        assert_same_outputs(model, module, levels(96), [first, second])


def test_a_pyramid_gives_inverted_boxes_torchvisions_levels(pyramid):
    torch.manual_seed(0)
    model, module = pyramid
    flat = torch.tensor([[40, 9, 8, 9], [9, 40, 9, 8], [9, 9, 9, 9], [90, 9.5, -900, 9.0]])
    inverted = boxes(200, 96)[:, [2, 3, 0, 1]]
    assert module.pool.map_levels([inverted]).unique().tolist() == [0, 1, 2]
    assert_same_outputs(model, module, levels(96), [inverted, torch.cat([flat, torch.rand(200, 4) * 96])])


def test_a_pyramid_with_a_missing_level_is_refused():
    with pytest.raises(OrtopsError, match="MultiScaleRoIAlign: expected a feature map for each level"):
        export(Pyramid(["0", "2"]), (levels(64), [boxes(3), boxes(3)]))


def suppressions(boxes, scores, labels):
    strong = scores > 0.2  # A number of boxes that no trace can know.
    return [
        *(vision.nms(boxes, scores, threshold) for threshold in (0, 0.3, 0.5, 1.5)),
        batched_nms(boxes[strong], scores[strong], labels[strong], 0.3),
    ]


@pytest.fixture(scope="module")
def nms_model():
    return export(Function(suppressions), (boxes(4), torch.rand(4), torch.arange(4)))


@pytest.mark.parametrize("count", [0, 1, 50, 1500])
def test_nms_matches_torchvision(nms_model, count):
    torch.manual_seed(count)
    assert our_nodes(nms_model) == ["GreedyNms"] * 5
    inputs = boxes(count) + 6, torch.randperm(count) / max(count, 1), torch.randint(4, (count,)) * 7
    assert_same_outputs(nms_model, suppressions, *inputs)


def test_nms_on_exact_thresholds_ties_and_degenerate_boxes(nms_model):
    # The second and third overlap the first by exactly float32's 0.3, which is above 0.3, and by 0.5.
    corners = [[0, 0, 10, 10], [0, 0, 10, 3], [0, 5, 10, 10], [10, 10, 0, 0], [5, 5, 5, 5], [5, 5, 5, 5]]
    inputs = torch.tensor(corners).float(), torch.full((6,), 0.5), torch.zeros(6, dtype=torch.int64)
    assert_same_outputs(nms_model, suppressions, *inputs)


@pytest.mark.parametrize("modulated", [False, True])
def test_deformable_convolution(modulated):
    def inputs(batch, height, width):
        grid = (height + 1) // 2, width
        mask = [torch.rand(batch, 12, *grid)] * modulated
        return torch.randn(batch, 4, height, width), torch.randn(batch, 24, *grid) * 2, *mask

    torch.manual_seed(0)
    module = vision.DeformConv2d(4, 6, (3, 2), (2, 1), (1, 1), (1, 2), groups=2, bias=modulated)
    model = export(module, inputs(2, 8, 7))
    assert "DeformConv" in [node.op_type for node in model.graph.node]
    assert_same_outputs(model, module, *inputs(3, 11, 5))


CHANNELS = torch.tensor([1.0, 2, 3]).view(1, 3, 1, 1)


def test_local_response_norm_keeps_torchs_window_and_alpha():
    """Field cases 19 and 20."""

    def norms(x):
        upward = torch.ops.ortops.CrossMapNorm(x, size=2, alpha=1, beta=1, k=1)
        return upward, local_response_norm(x, 2, alpha=2, beta=1), nn.LocalResponseNorm(3, 3, 1, 1)(x)

    model = export(Function(norms), torch.rand(2, 5, 4, 4))
    assert our_nodes(model) == ["CrossMapNorm"] * 3
    upward, downward, centred = (y.ravel() for y in run(model, CHANNELS))
    np.testing.assert_allclose(
        [upward, downward], [[1 / 6, 1 / 7, 3 / 10], [1 / 2, 1 / 3, 3 / 14]], rtol=1e-5
    )
    np.testing.assert_allclose(centred[1], 2 / 15, rtol=1e-5)
    assert_same_outputs(model, norms, torch.randn(3, 7, 2, 5))


def test_an_exported_gradient_keeps_its_window():
    """Field case 19. The values are the derivatives of the sum of the three quotients."""

    def gradients(x):
        backward = partial(torch.ops.ortops.CrossMapNormGrad, size=2, alpha=1, beta=1, k=1)
        return [backward(torch.ones_like(x), x, before=before) for before in (None, 1)]

    model = export(Function(gradients), torch.rand(2, 5, 4, 4))
    assert our_nodes(model) == ["CrossMapNormGrad"] * 2
    upward, downward = (dx.ravel() for dx in run(model, CHANNELS))
    np.testing.assert_allclose(upward, [1 / 9, 3 / 98 - 1 / 9, -2 / 25 - 3 / 49], atol=1e-6)
    np.testing.assert_allclose(downward, [-1 / 9, -1 / 18 - 3 / 49, -1 / 49], atol=1e-6)


def test_searchsorted():
    def search(rows, values):
        return torch.searchsorted(rows, values), torch.searchsorted(
            rows[0], values, side="right", out_int32=True
        )

    def inputs(batch, length, count):
        return torch.randint(9, (batch, length)).sort().values, torch.randint(-1, 11, (batch, count))

    torch.manual_seed(0)
    assert_same_outputs(export(Function(search), inputs(2, 4, 3)), search, *inputs(3, 7, 20))


def test_one_tensor_clamped_twice_in_two_ways():
    module = Function(lambda x: [x.clamp(0, 1).clamp(min=least) for least in (0.1, 0.3)])
    assert_same_outputs(export(module, torch.randn(9)), module, torch.randn(50))


def test_gumbel_softmax_draws_from_torchs_distribution():
    def draws(logits, tau):
        return [gumbel_softmax(logits, t, hard, dim=0) for t in (0.5, tau) for hard in (False, True)]

    model = export(Function(draws), (torch.rand(3, 2), torch.tensor(0.5)))
    assert our_nodes(model) == ["GumbelSoftmax"] * 2
    inputs = torch.tensor([[0.1], [0.3], [0.6]]).log().repeat(1, 100_000), torch.tensor(0.5)
    for got, expected in zip(run(model, *inputs), draws(*inputs), strict=True):
        for power in (1, 2):  # The tolerance is over six standard errors.
            np.testing.assert_allclose((got**power).mean(1), (expected**power).mean(1), atol=0.015)


def test_two_draws_from_the_same_logits_stay_two():
    model = export(Function(lambda logits: gumbel_softmax(logits) - gumbel_softmax(logits)), torch.rand(3, 2))
    assert [node.op_type for node in model.graph.node] == ["GumbelSoftmax", "GumbelSoftmax", "Sub"]
    assert run(model, torch.zeros(4, 5))[0].all()


class CellDetector(nn.Module):
    """A box and three scores for each cell of 8×8 pixels. On a blank image all scores are 0.5."""

    def __init__(self):
        super().__init__()
        self.head, self.select = nn.Conv2d(3, 7, 8, 8, bias=False), layers.MultiClassNms(score_threshold=0.55)

    def forward(self, images):
        corner, size, scores = self.head(images).flatten(2).sigmoid().split([2, 2, 3], 1)
        return self.select(torch.cat([corner, corner + size / 4], 1).mT * 64, scores)


def test_a_detector_exported_from_a_blank_image():
    """Field case 35."""
    torch.manual_seed(0)
    detector, blank = CellDetector(), torch.zeros(3, 32, 32)
    model = export(detector, blank[None])
    assert our_nodes(model) == ["MultiClassNms"]
    images = torch.stack([torch.randn(3, 32, 32), blank, torch.randn(3, 32, 32)])
    assert [count > 0 for count in run(model, images)[1]] == [True, False, True]
    for batch in (images, *images.split(1)):
        assert_same_outputs(model, detector, batch)

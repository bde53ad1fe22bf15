import copy

import pytest

pytest.importorskip("torchvision")

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import roi_heads, transform
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.fcos import FCOSHead
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNHeads, KeypointRCNNPredictor
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.ssd import SSD
from torchvision.ops import MultiScaleRoIAlign

import ortops
from ortops.exporters.torch import export, exportable
from support.torch_models import (
    DOZENS,
    assert_same_detections,
    blank,
    input_sizes,
    our_nodes,
    picture,
    randomised,
)

SIZES = {"min_size": 96, "max_size": 150}


def body():
    return nn.Sequential(nn.Conv2d(3, 8, 9, 8, 4), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1))


def small_mask_rcnn():
    backbone = BackboneWithFPN(body(), {"1": "0", "2": "1"}, [8, 8], 8)
    backbone.fpn.extra_blocks = None
    pools = [MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=24) for size in (3, 7)]
    return detection.MaskRCNN(
        backbone,
        rpn_anchor_generator=AnchorGenerator([(16,), (32,)], [(0.5, 2)] * 2),
        rpn_pre_nms_top_n_test=200,
        box_roi_pool=pools[0],
        box_head=TwoMLPHead(72, 32),
        box_predictor=FastRCNNPredictor(32, 5),
        mask_roi_pool=pools[1],
        mask_head=MaskRCNNHeads(8, [8], 1),
        mask_predictor=MaskRCNNPredictor(8, 8, 5),
        **SIZES,
    )


def small_keypoint_rcnn():
    backbone = body()
    backbone.out_channels = 8
    return detection.KeypointRCNN(
        backbone,
        rpn_anchor_generator=AnchorGenerator([(16, 32)], [(0.5, 2)]),
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
        box_head=TwoMLPHead(72, 32),
        box_predictor=FastRCNNPredictor(32, 5),
        keypoint_roi_pool=MultiScaleRoIAlign(["0"], 4, 2),
        keypoint_head=KeypointRCNNHeads(8, [8]),
        keypoint_predictor=KeypointRCNNPredictor(8, 3),
        **SIZES,
    )


def small_fcos():
    backbone = body()
    backbone.out_channels = 32
    backbone.append(nn.Conv2d(8, 32, 1))
    head = FCOSHead(32, 1, 5, num_convs=1)
    anchors = AnchorGenerator([(16,)], [(1.0,)])
    return detection.FCOS(backbone, 5, anchor_generator=anchors, head=head, topk_candidates=150, **SIZES)


def small_retinanet():
    backbone = body()
    backbone.out_channels = 8
    return detection.RetinaNet(
        backbone, 5, anchor_generator=AnchorGenerator([(16, 32)]), topk_candidates=150, **SIZES
    )


def small_ssd():
    backbone = body()
    backbone.out_channels = [8]
    return SSD(backbone, DefaultBoxGenerator([[2]]), (128, 96), 5, topk_candidates=15, detections_per_img=45)


def state(module):
    return [(name, dict(vars(part))) for name, part in module.named_modules()]


def check(detector, *sizes):
    images = [picture(*size, seed) for seed, size in enumerate(sizes)]
    randomised(detector, images).train()
    for part in detector.modules():
        if isinstance(part, MultiScaleRoIAlign):
            part.scales = part.map_levels = None
    before, weights = state(detector), copy.deepcopy(detector.state_dict())
    model = export(detector, images[:1])
    assert state(detector) == before
    torch.testing.assert_close(detector.state_dict(), weights, rtol=0, atol=0)
    for image in images:
        assert_same_detections(model, detector, [image], [DOZENS])
    assert_same_detections(model, detector, [blank(detector, *sizes[1])], [0])
    return model


@pytest.mark.parametrize(
    ("build", "nodes"),
    [
        (small_mask_rcnn, ["GreedyNms", "MultiLevelRoiAlign"] * 2),
        pytest.param(small_retinanet, ["GreedyNms"], marks=pytest.mark.slow),
        pytest.param(small_keypoint_rcnn, ["GreedyNms", "MultiLevelRoiAlign"] * 2, marks=pytest.mark.slow),
        (small_ssd, ["GreedyNms"]),
    ],
)
def test_small_detectors(build, nodes):
    model = check(build(), (70, 90), (121, 83), (50, 131), (96, 96))
    assert our_nodes(model) == nodes
    assert {"boxes", "labels", "scores"} <= {output.name for output in model.graph.output}


@pytest.mark.parametrize(
    "build",
    [
        small_keypoint_rcnn,
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in (small_mask_rcnn, small_retinanet, small_fcos, small_ssd)
        ),
    ],
)
def test_one_tensor_gives_a_dynamic_batch(build):
    first, second = picture(121, 83), picture(121, 83, 1)
    detector = randomised(build(), [first, second])
    options = {"input_names": ["images"], "dynamic_axes": {"images": {0: "N", 2: "H", 3: "W"}}}
    model = export(detector, picture(70, 90)[None], **options)
    assert input_sizes(model) == [["N", 3, "H", "W"]]
    assert model.graph.output[-1].name == "counts"
    empty = blank(detector, 121, 83)
    assert_same_detections(model, detector, torch.stack([first, empty, second]), [DOZENS, 0, DOZENS])
    assert_same_detections(model, detector, empty[None], [0])
    batches = [first[None], torch.stack([second, first])]
    ortops.validate(model, detector, [{"images": each.numpy()} for each in batches]).assert_passed()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "fasterrcnn_resnet50_fpn",
        "fasterrcnn_mobilenet_v3_large_fpn",
        "maskrcnn_resnet50_fpn",
        "retinanet_resnet50_fpn",
        "ssdlite320_mobilenet_v3_large",
    ],
)
def test_whole_detectors(name):
    sizes = {} if name.startswith("ssd") else {"min_size": 320, "max_size": 500}
    detector = getattr(detection, name)(weights_backbone=None, **sizes)
    check(detector, (240, 320), (375, 283), (200, 411))


@pytest.mark.slow
def test_two_images_of_different_sizes():
    detector = randomised(small_mask_rcnn(), [picture(70, 90)])
    model = export(detector, [picture(70, 90), picture(70, 90)])
    assert [output.name for output in model.graph.output][::4] == ["boxes_0", "boxes_1"]
    assert_same_detections(model, detector, [picture(121, 83), picture(50, 131)], [5, 5])
    assert_same_detections(model, detector, [blank(detector, 64, 64), picture(90, 70)], [0, 5])


@given(st.lists(st.tuples(st.integers(8, 300), st.integers(8, 300)), min_size=1, max_size=3))
def test_resizing_and_batching_are_torchvisions(sizes):
    prepare = transform.GeneralizedRCNNTransform(80, 133, [0.4] * 3, [0.2] * 3).eval()
    images = [picture(*size) for size in sizes]
    with exportable(prepare, (images,)):
        got, _ = prepare(images)
    expected, _ = prepare(images)
    assert got.image_sizes == expected.image_sizes
    assert torch.equal(got.tensors, expected.tensors)


@given(st.integers(0, 1000), st.integers(0, 6), st.tuples(st.integers(1, 90), st.integers(1, 90)))
def test_mask_pasting_is_torchvisions(seed, count, size):
    torch.manual_seed(seed)
    corners = (torch.rand(count, 2, 2) * 1.4 - 0.2).clamp(0, 0.999).sort(1).values * torch.tensor(size[::-1])
    arguments = torch.rand(count, 1, 28, 28), corners.flatten(1), size
    with exportable(nn.Identity(), ()):
        got = roi_heads.paste_masks_in_image(*arguments)
    torch.testing.assert_close(got, roi_heads.paste_masks_in_image(*arguments), rtol=0, atol=1e-5)

"""Running an exported model beside its module, and torchvision detectors with usable random weights."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import nn
from torch.utils._pytree import tree_leaves

import ortops

DOZENS = 36
TOLERANCES = {"labels": 0, "scores": 1e-4, "masks": 1e-3, "keypoints_scores": 1e-3}
TOLERANCES |= {"boxes": 1e-2, "keypoints": 1e-2}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def run(model, *inputs):
    session = ortops.InferenceSession(model)
    names = [each.name for each in session.get_inputs()]
    return session.run(None, {n: t.numpy() for n, t in zip(names, tree_leaves(inputs), strict=True)})


def assert_same_outputs(model, module, *inputs, tolerance=1e-5):
    with torch.no_grad():
        expected = tree_leaves(module(*inputs))
    got = [torch.from_numpy(array) for array in run(model, *inputs)]
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def input_sizes(model):
    return [dims(value) for value in model.graph.input]


def our_nodes(model):
    return [node.op_type for node in model.graph.node if node.domain == ortops.ops.DOMAIN]


def picture(height, width, seed=0):
    """Blobs of colour, with some grain."""
    generator = torch.Generator().manual_seed(seed)
    blobs = torch.rand(1, 3, 12, 12, generator=generator)
    grain = torch.rand(3, height, width, generator=generator)
    return 0.8 * nn.functional.interpolate(blobs, (height, width), mode="bilinear")[0] + 0.2 * grain


def blank(detector, height, width):
    """Normalised, it is all zeros, and so is every layer of a `randomised` detector."""
    return torch.tensor(detector.transform.image_mean)[:, None, None].repeat(1, height, width)


def randomised(detector, images):
    """Evens out the layers' scales, and sets the threshold so that each image has `DOZENS` of detections."""
    torch.manual_seed(0)
    scaled = set()

    def scale(layer, inputs, output):
        if layer not in scaled:
            scaled.add(layer)
            factor = (0.2 if layer in box_layers else 2) / output.square().mean().sqrt()
            layer.weight *= factor
            return output * factor

    layers = {
        n: m for n, m in detector.named_modules() if isinstance(m, nn.Conv2d | nn.ConvTranspose2d | nn.Linear)
    }
    box_layers = {layer for name, layer in layers.items() if "bbox" in name or "regression" in name}
    selector = getattr(detector, "roi_heads", detector)
    with torch.no_grad():
        for layer in layers.values():
            nn.init.normal_(layer.weight)
            if layer.bias is not None:
                layer.bias.zero_()
        hooks = [layer.register_forward_hook(scale) for layer in layers.values()]
        cuts = [detector.eval()([image])[0]["scores"][DOZENS - 1 : DOZENS + 1].mean() for image in images]
    for hook in hooks:
        hook.remove()
    selector.score_thresh = min(cuts).item()
    return detector


def by_image(outputs):
    """The tables of a batched detector, which end with the counts, as one set of outputs after another."""
    *tables, counts = outputs
    parts = [np.split(table, counts.cumsum()[:-1]) for table in tables]
    return [table for image in zip(*parts, strict=True) for table in image]


def assert_same_detections(model, detector, images, least):
    """The order of nearly equal scores is free; everything else must agree."""
    with torch.no_grad():
        results = detector.eval()(images)
    outputs = run(model, images)
    outputs = iter(by_image(outputs) if torch.is_tensor(images) else outputs)
    for expected, fewest in zip(results, least, strict=True):
        got = {key: next(outputs) for key in expected}
        expected = {key: value.numpy() for key, value in expected.items()}
        count = len(expected["boxes"])
        assert count >= fewest if fewest else count == 0
        assert [(a.shape, a.dtype) for a in got.values()] == [(a.shape, a.dtype) for a in expected.values()]
        ours, theirs = (np.column_stack([side["boxes"], side["labels"]]) for side in (got, expected))
        _, partners = linear_sum_assignment(np.abs(ours[:, None] - theirs).sum(2))
        for key, tolerance in TOLERANCES.items():
            if key in got:
                np.testing.assert_allclose(got[key], expected[key][partners], 0, tolerance, err_msg=key)


def tiny_detector(name, image):
    """One of torchvision's detectors on a pyramid, with five layers of 8 channels as its backbone."""
    from torchvision import ops
    from torchvision.models import detection

    has_two_stages = name.endswith("RCNN")
    width = 32 if name == "FCOS" else 8  # Its heads have 32 groups.
    layers = [ops.Conv2dNormActivation(8 if index else 3, 8, stride=2, norm_layer=None) for index in range(5)]
    levels = {str(index): str(index - 1) for index in range(1 if has_two_stages else 2, 5)}
    extra = None if has_two_stages else ops.feature_pyramid_network.LastLevelP6P7(width, width)
    backbone = detection.backbone_utils.BackboneWithFPN(
        nn.Sequential(*layers), levels, [8] * len(levels), width, extra
    )
    heads = {"num_classes": 5}
    if has_two_stages:
        heads = {
            "box_head": detection.faster_rcnn.TwoMLPHead(8 * 7 * 7, 32),
            "box_predictor": detection.faster_rcnn.FastRCNNPredictor(32, 5),
            "rpn_pre_nms_top_n_test": 200,
            "rpn_post_nms_top_n_test": 50,
        }
    if name == "MaskRCNN":
        heads["mask_head"] = detection.mask_rcnn.MaskRCNNHeads(8, [8], 1)
        heads["mask_predictor"] = detection.mask_rcnn.MaskRCNNPredictor(8, 8, 5)
    return randomised(getattr(detection, name)(backbone, min_size=128, max_size=160, **heads), [image])

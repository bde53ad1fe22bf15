"""torchvision's detectors on one `[N, 3, H, W]` tensor, without their loops over images.

Candidates and detections of all images lie in one table, image after image, with each row's image index.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torchvision.models.detection import FCOS, RetinaNet, roi_heads, rpn
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import MultiScaleRoIAlign, clip_boxes_to_image

from ortops.exporters.torch import detectors
from ortops.exporters.torch.pyramid import pool_rois
from ortops.exporters.torch.translations import overlap_limit

Table = dict[str, Tensor]

# The steps that are written anew here. A detector that has changed one of them keeps its own loops.
_REPLACED = ("forward", "postprocess_detections", "filter_proposals", "resize", "batch_images", "postprocess")
_SMALLEST_DETECTION = 1e-2


def applies_to(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if kwargs or len(args) != 1 or not torch.is_tensor(args[0]) or args[0].ndim != 4:
        return False
    if not _is_plain(module, GeneralizedRCNN, RetinaNet, FCOS, SSD):
        return False
    if isinstance(module, GeneralizedRCNN):
        heads = module.roi_heads
        if not (_is_plain(module.rpn, rpn.RegionProposalNetwork) and _is_plain(heads, roi_heads.RoIHeads)):
            return False
        poolers = heads.box_roi_pool, heads.mask_roi_pool, heads.keypoint_roi_pool
        if not all(each is None or _is_plain(each, MultiScaleRoIAlign) for each in poolers):
            return False
    anchors = getattr(module, "rpn", module).anchor_generator
    return _is_plain(module.transform, GeneralizedRCNNTransform) and _is_plain(
        anchors, AnchorGenerator, DefaultBoxGenerator
    )


def _is_plain(part: Any, *classes: type) -> bool:
    return any(
        isinstance(part, each)
        and all(
            name not in vars(part) and getattr(type(part), name, None) is getattr(each, name, None)
            for name in _REPLACED
        )
        for each in classes
    )


@contextmanager
def batched(detector: torch.nn.Module) -> Iterator[None]:
    with mock.patch.object(detector, "forward", partial(_forward, detector)):
        yield


def joined(results: list[Table]) -> Table:
    """What the detector itself returns, in the form of the batched one."""
    counts = torch.tensor([len(each["boxes"]) for each in results])
    return {key: torch.cat([each[key] for each in results]) for key in results[0]} | {"counts": counts}


def _forward(detector: Any, images: Tensor) -> Table:
    transform, batch = detector.transform, images.shape[0]
    resized = detectors.resize(
        transform.normalize(images), transform.min_size[-1], transform.max_size, transform.fixed_size
    )
    size = resized.shape[-2:]
    # All images have one size, so their anchors are those of the first.
    padded = ImageList(detectors.padded([resized], transform.size_divisible)[0], [size])
    features = detector.backbone(padded.tensors)
    features = {"0": features} if torch.is_tensor(features) else features
    detect = _two_stages if isinstance(detector, GeneralizedRCNN) else _one_stage
    table, image = detect(detector, padded, features)
    [table] = transform.postprocess([table], [size], [images.shape[-2:]])
    return table | {"counts": _counts(image, batch)}


def _two_stages(detector: Any, padded: ImageList, features: Table) -> tuple[Table, Tensor]:
    heads = detector.roi_heads
    proposals, image = _proposals(detector.rpn, padded, list(features.values()))

    def pool(pooler: Any, boxes: Tensor, image: Tensor) -> Tensor:
        return pool_rois(pooler, features, torch.cat([image[:, None].to(boxes.dtype), boxes], 1))

    logits, deltas = heads.box_predictor(heads.box_head(pool(heads.box_roi_pool, proposals, image)))
    scores = logits.softmax(1)[:, 1:]
    row, label = torch.where(scores > heads.score_thresh)
    deltas = deltas.unflatten(1, (deltas.shape[1] // 4, 4))[row, label + 1]
    boxes = clip_boxes_to_image(heads.box_coder.decode_single(deltas, proposals[row]), padded.image_sizes[0])
    [large] = torch.where(_is_at_least(boxes, _SMALLEST_DETECTION))
    boxes, row, label = boxes[large], row[large], label[large]
    scores, image = scores[row, label], image[row]
    kept = _suppress(boxes, scores, label, image, padded, heads.nms_thresh, heads.detections_per_img)
    boxes, image = boxes[kept], image[kept]
    table = {"boxes": boxes, "labels": label[kept] + 1, "scores": scores[kept]}
    if heads.has_mask():
        logits = heads.mask_predictor(heads.mask_head(pool(heads.mask_roi_pool, boxes, image)))
        [table["masks"]] = roi_heads.maskrcnn_inference(logits, [table["labels"]])
    if heads.has_keypoint():
        maps = heads.keypoint_predictor(heads.keypoint_head(pool(heads.keypoint_roi_pool, boxes, image)))
        table["keypoints"], table["keypoints_scores"] = roi_heads.heatmaps_to_keypoints(maps, boxes)
    return table, image


def _proposals(network: Any, padded: ImageList, features: list[Tensor]) -> tuple[Tensor, Tensor]:
    [anchors] = network.anchor_generator(padded, features)
    parts, start = [], 0
    for level, (logits, deltas) in enumerate(zip(*network.head(features), strict=True)):
        logits = logits.permute(0, 2, 3, 1).flatten(1)
        deltas = deltas.unflatten(1, (deltas.shape[1] // 4, 4)).permute(0, 3, 4, 1, 2).flatten(1, 3)
        best, index = logits.topk(torch.sym_min(network.pre_nms_top_n(), logits.shape[1]))
        deltas = deltas.gather(1, index[..., None].expand(-1, -1, 4))
        parts.append((best, deltas, index + start, torch.full_like(index, level)))
        start += logits.shape[1]
    logits, deltas, anchor, level = (torch.cat(each, 1) for each in zip(*parts, strict=True))
    boxes = network.box_coder.decode_single(deltas.flatten(0, 1), anchors[anchor.flatten()])
    boxes = clip_boxes_to_image(boxes, padded.image_sizes[0]).view(*logits.shape, 4)
    scores = logits.sigmoid()
    is_candidate = _is_at_least(boxes, network.min_size) & (scores >= network.score_thresh)
    image, index = _greedy(boxes, scores, level, is_candidate, network.nms_thresh, network.post_nms_top_n())
    return boxes[image, index], image


def _one_stage(detector: Any, padded: ImageList, features: Table) -> tuple[Table, Tensor]:
    maps = list(features.values())
    outputs = detector.head(maps)
    [anchors] = detector.anchor_generator(padded, maps)
    if isinstance(detector, SSD):
        scores, anchor = detectors.best_of_each_class(detector, outputs["cls_logits"])
        image, label, rank = torch.where(scores > detector.score_thresh)
        scores, anchor, label = scores[image, label, rank], anchor[image, label, rank], label + 1
    else:
        scores, index = _best_of_each_level(detector, outputs, maps)
        image, rank = torch.where(scores > detector.score_thresh)
        scores, index, classes = scores[image, rank], index[image, rank], outputs["cls_logits"].shape[2]
        anchor, label = index // classes, index % classes
    coder = detector.box_coder
    decode = coder.decode if isinstance(detector, FCOS) else coder.decode_single
    boxes = decode(outputs["bbox_regression"][image, anchor], anchors[anchor])
    boxes = clip_boxes_to_image(boxes, padded.image_sizes[0])
    kept = _suppress(boxes, scores, label, image, padded, detector.nms_thresh, detector.detections_per_img)
    return {"boxes": boxes[kept], "scores": scores[kept], "labels": label[kept]}, image[kept]


def _best_of_each_level(detector: Any, outputs: Table, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
    """`[N, candidates]` twice: scores, and their places among all anchors times all classes."""
    scores = outputs["cls_logits"].sigmoid()
    if isinstance(detector, FCOS):
        scores = (scores * outputs["bbox_ctrness"].sigmoid()).sqrt()
    per_cell = detector.anchor_generator.num_anchors_per_location()[0] * scores.shape[2]
    scores = scores.flatten(1).clamp(min=detector.score_thresh)  # TopK passes over equal scores faster.
    parts, start = [], 0
    for level in scores.split([each.shape[2] * each.shape[3] * per_cell for each in maps], 1):
        best, index = level.topk(torch.sym_min(detector.topk_candidates, level.shape[1]))
        parts.append((best, index + start))
        start += level.shape[1]
    best, index = (torch.cat(each, 1) for each in zip(*parts, strict=True))
    return best, index


def _is_at_least(boxes: Tensor, side: float) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0] >= side) & (boxes[..., 3] - boxes[..., 1] >= side)


def _counts(image: Tensor, batch: int) -> Tensor:
    return image.new_zeros(batch).scatter_add(0, image, torch.ones_like(image))


def _suppress(
    boxes: Tensor, scores: Tensor, groups: Tensor, image: Tensor, padded: ImageList, iou: float, most: int
) -> Tensor:
    """The rows of the table that stay. Each image is padded to the most rows, for one batched node."""
    counts = _counts(image, padded.tensors.shape[0])
    places = torch.arange(counts.max().item(), device=counts.device)
    is_candidate = places < counts[:, None]
    rows = ((counts.cumsum(0) - counts)[:, None] + places) * is_candidate
    return rows[_greedy(boxes[rows], scores[rows], groups[rows], is_candidate, iou, most)]


def _greedy(
    boxes: Tensor, scores: Tensor, groups: Tensor, is_candidate: Tensor, iou: float, most: int
) -> tuple[Tensor, Tensor]:
    """The image and the index of each kept box of `[N, M]`, by image and falling score."""
    selected = torch.ops.ortops.GreedyNms(
        boxes,
        scores.masked_fill(~is_candidate, -2)[:, None],
        max_output=torch.tensor(most),
        iou_threshold=torch.tensor(overlap_limit(iou), dtype=torch.float32),
        score_threshold=torch.tensor(-1.0, dtype=torch.float32),
        groups=groups,
        box_format="ordered",
    )
    return selected[:, 0], selected[:, 2]

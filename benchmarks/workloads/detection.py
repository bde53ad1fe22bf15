"""Suppression and proposals.

Suppression's work depends on the data. In a "scene", boxes and high scores gather round some objects, as they
do after training; in "noise", boxes and scores are independent, as they are with random weights.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.runners import in_openvino, in_paddle, in_torch, standard_peers
from benchmarks.workloads import SWEEP_SEEDS, Arrays, Runner, Workload, normal

Attributes = Mapping[str, Any]
Shape = tuple[int, int, int]  # Images, classes and boxes.


def _boxes_and_scores(rng: np.random.Generator, shape: Shape, data: str, side: float = 640) -> Arrays:
    batch, classes, count = shape
    objects = 30 if data == "scene" else count
    owners = np.arange(count) if objects == count else rng.integers(0, objects, count)
    sides = np.exp(rng.uniform(np.log(16), np.log(320), (batch, objects, 1)))[:, owners]
    errors = rng.normal(0, 1, (batch, count, 4)) * rng.uniform(0.02, 0.6, (batch, count, 1))
    centres = rng.uniform(0, side, (batch, objects, 2))[:, owners] + errors[..., :2] * sides
    sides = sides * np.exp(errors[..., 2:])
    logits = rng.normal(0, 1, shape)
    if data == "scene":
        logits -= 9.5
        labels = rng.integers(0, classes, objects)[owners]
        logits[:, labels, np.arange(count)] += 12 * np.exp(-np.linalg.norm(errors, axis=-1) * 2)
    boxes = np.concatenate([centres - sides / 2, centres + sides / 2], -1)
    return {"boxes": boxes.astype(np.float32), "scores": (1 / (1 + np.exp(-logits))).astype(np.float32)}


def _paddle(function: str, names: list[str], *attributes: str) -> Any:
    def prepare(inputs: Arrays, a: Attributes, threads: int) -> Runner:
        import paddle

        kernel, settings = getattr(paddle._C_ops, function), [a[name] for name in attributes]
        absent = [None for name in names if name not in inputs]
        given = [inputs[name] for name in names if name in inputs]
        return in_paddle(lambda *tensors: kernel(*tensors, *absent, *settings)[0], given, threads)

    return prepare


def _openvino_layer(kind: str, opset: str, inputs: list[Any], threads: int, **attributes: Any) -> Runner:
    def build(_opset: Any, *parameters: Any) -> Any:
        from openvino.utils.node_factory import NodeFactory

        return NodeFactory(opset).create(kind, list(parameters), attributes)

    run = in_openvino(build, inputs, threads)
    return lambda: run()[0]


def _openvino_classes(kind: str, opset: str, order: str, **renamed: str) -> Any:
    def prepare(inputs: Arrays, a: Attributes, threads: int) -> Runner:
        settings = {renamed.get(name, name): value for name, value in a.items()}
        settings["background_class"] = settings.pop("background_label")
        if "use_gaussian" in settings:
            settings["decay_function"] = "gaussian" if settings.pop("use_gaussian") else "linear"
        return _openvino_layer(
            kind, opset, list(inputs.values()), threads, sort_result_type=order, **settings
        )

    return prepare


_LIMITS = "score_threshold", "nms_top_k", "keep_top_k"
_CLASS_PEERS = {
    "MultiClassNms": {
        "paddle": _paddle(
            "multiclass_nms3",
            ["boxes", "scores", "rois_num"],
            *(*_LIMITS, "nms_threshold", "normalized", "nms_eta", "background_label"),
        ),
        "openvino": _openvino_classes("MulticlassNms", "opset9", "classid", nms_threshold="iou_threshold"),
    },
    "MatrixNms": {
        "paddle": _paddle(
            "matrix_nms",
            ["boxes", "scores"],
            *(*_LIMITS, "post_threshold", "use_gaussian", "gaussian_sigma", "background_label", "normalized"),
        ),
        "openvino": _openvino_classes("MatrixNms", "opset8", "score"),
    },
}


def _name(op: str, label: str, shape: tuple[int, ...]) -> str:
    return f"{op} {label} {'×'.join(map(str, shape))}"


def _goal(target: float | None, group: str | None) -> dict[str, Any]:
    return {"target": target, "group": group or ("headline" if target else "other")}


def classes(
    op: str,
    label: str,
    shape: Shape,
    data: str,
    target: float | None = None,
    group: Any = None,
    **changes: Any,
) -> Workload:
    attributes = {"score_threshold": 0.01, "nms_top_k": 1000, "keep_top_k": 100}
    attributes |= {"normalized": True, "background_label": -1}
    if op == "MatrixNms":
        attributes |= {"post_threshold": 0.01, "use_gaussian": False, "gaussian_sigma": 2.0}
    else:
        attributes |= {"nms_threshold": 0.6, "nms_eta": 1.0}
    own_boxes = changes.pop("own_boxes", False)

    def make_inputs(rng: np.random.Generator) -> Arrays:
        inputs = _boxes_and_scores(rng, shape, data)
        if own_boxes:
            scores = inputs["scores"].transpose(0, 2, 1).reshape(-1, shape[1]).copy()
            boxes = inputs["boxes"].reshape(-1, 1, 4) + normal(rng, *scores.shape, 4)
            return {"boxes": boxes, "scores": scores, "rois_num": np.full(shape[0], shape[2], np.int32)}
        return inputs

    peers = {"paddle": _CLASS_PEERS[op]["paddle"]} if own_boxes else _CLASS_PEERS[op]
    name, outputs = _name(op, label, shape), ["detections", "counts"]
    return Workload(
        name, op, make_inputs, attributes | changes, peers, outputs=outputs, **_goal(target, group)
    )


def _spell_nms(inputs: Arrays) -> tuple[list[Any], Arrays, Arrays]:
    from onnx import helper

    constants = dict(inputs)
    feeds = {name: constants.pop(name) for name in ["boxes", "scores"]}
    return [helper.make_node("NonMaxSuppression", list(inputs), ["y"])], feeds, constants


def greedy(
    label: str,
    shape: Shape,
    data: str,
    most: int,
    least: float,
    target: float | None = None,
    group: Any = None,
) -> Workload:
    def make_inputs(rng: np.random.Generator) -> Arrays:
        limits = {"max_output": np.array([most]), "iou_threshold": np.array([0.6], np.float32)}
        return (
            _boxes_and_scores(rng, shape, data) | limits | {"score_threshold": np.array([least], np.float32)}
        )

    name, peers = _name("GreedyNms", label, shape), standard_peers(_spell_nms)
    return Workload(name, "GreedyNms", make_inputs, {}, peers, outputs=["selected"], **_goal(target, group))


def _torchvision_nms(inputs: Arrays, a: Attributes, threads: int) -> Runner:
    import torchvision

    function = torchvision.ops.batched_nms if "groups" in inputs else torchvision.ops.nms
    arrays = [inputs[name][0].squeeze() for name in ["boxes", "scores", "groups"] if name in inputs]
    return in_torch(lambda *tensors: function(*tensors, 0.5), arrays, threads)


def torchvision_nms(count: int, groups: int, data: str, side: float = 640) -> Workload:
    def make_inputs(rng: np.random.Generator) -> Arrays:
        inputs = _boxes_and_scores(rng, (1, 1, count), data, side) | {
            "iou_threshold": np.array([0.5], np.float32)
        }
        return inputs | ({"groups": rng.integers(0, groups, (1, count))} if groups > 1 else {})

    name, peers = f"GreedyNms {data} {count} boxes in {groups} groups", {"torch": _torchvision_nms}
    # torchvision gives only the last of our three columns.
    return Workload(
        name, "GreedyNms", make_inputs, {"box_format": "ordered"}, peers, outputs=["selected"], agreement=0
    )


def _openvino_proposals(inputs: Arrays, a: Attributes, threads: int) -> Runner:
    batch, kinds, height, width = inputs["scores"].shape
    image = np.column_stack([inputs["im_shape"], np.ones(batch, np.float32)])
    arrays = [image, inputs["anchors"].reshape(height, width, kinds, 4), inputs["deltas"], inputs["scores"]]
    settings = {name: a[name] for name in ["min_size", "nms_threshold", "nms_eta"]}
    settings |= {"pre_nms_count": a["pre_nms_top_n"], "post_nms_count": a["post_nms_top_n"]}
    return _openvino_layer("GenerateProposals", "opset9", arrays, threads, normalized=True, **settings)


def proposals(
    label: str,
    shape: tuple[int, int, int, int],
    stride: int,
    before: int,
    after: int,
    target: float | None = None,
    group: Any = None,
) -> Workload:
    batch, kinds, height, width = shape

    def make_inputs(rng: np.random.Generator) -> Arrays:
        rows, columns, kind = np.indices((height, width, kinds)).reshape(3, -1, 1)
        centres = np.hstack([columns, rows]) * stride
        halves = 4 * stride * 2.0 ** (kind // 3 / 2 + (kind % 3 - 1) * np.array([0.5, -0.5]))
        anchors = np.hstack([centres - halves, centres + halves]).astype(np.float32)
        hills = np.sin(np.arange(height) / 5)[:, None] * np.sin(np.arange(width) / 5)
        return {
            "scores": (normal(rng, *shape) + 2 * hills).astype(np.float32),
            "deltas": normal(rng, batch, 4 * kinds, height, width) * 0.2,
            "im_shape": np.full((batch, 2), [height * stride, width * stride], np.float32),
            "anchors": anchors,
            "variances": np.ones_like(anchors),
        }

    attributes = {"pre_nms_top_n": before, "post_nms_top_n": after, "nms_threshold": 0.7}
    attributes |= {"min_size": 1.0, "nms_eta": 1.0, "pixel_offset": False}
    paddle = _paddle(
        "generate_proposals", ["scores", "deltas", "im_shape", "anchors", "variances"], *attributes
    )
    name = _name("GenerateProposals", f"{label} {before} to {after},", shape)
    peers, outputs = {"paddle": paddle, "openvino": _openvino_proposals}, ["rois", "roi_scores", "rois_num"]
    return Workload(
        name, "GenerateProposals", make_inputs, attributes, peers, outputs=outputs, **_goal(target, group)
    )


def _sweep(seed: int) -> list[Workload]:
    rng = np.random.default_rng(seed)

    def between(low: int, high: int) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    batch, data = int(rng.choice([1, 1, 2, 4])), str(rng.choice(["scene", "noise"]))
    shape, least = (batch, between(1, 90), between(20, 10000)), float(rng.choice([0.001, 0.05, 0.3, 0.9]))
    limits: dict[str, Any] = {"score_threshold": least, "nms_top_k": between(50, 1000)}
    limits["keep_top_k"] = between(10, 1000) if seed % 4 else -1
    label, grid, after = f"{data} {least}", (between(4, 120), between(4, 160)), between(20, 2000)
    return [
        classes("MultiClassNms", label, shape, data, group="sweep", own_boxes=seed % 3 == 0, **limits),
        classes("MatrixNms", label, shape, data, group="sweep", use_gaussian=seed % 2 == 0, **limits),
        greedy(label, shape, data, between(5, 1000), least, group="sweep"),
        proposals("", (batch, between(1, 15), *grid), 8, after * between(1, 10), after, group="sweep"),
    ]


YOLO = (1, 80, 8400)

WORKLOADS = [
    classes("MultiClassNms", "few", YOLO, "scene", 3, score_threshold=0.25),
    classes("MultiClassNms", "evaluation", YOLO, "scene", 3, score_threshold=0.001, keep_top_k=300),
    classes("MultiClassNms", "many", YOLO, "noise", 3),
    classes("MultiClassNms", "R-CNN", (1, 80, 1000), "scene", 3, own_boxes=True, score_threshold=0.05),
    classes("MatrixNms", "few", YOLO, "scene", 3, score_threshold=0.25),
    classes("MatrixNms", "many", YOLO, "noise", 3, nms_top_k=400),
    greedy("few", YOLO, "scene", 100, 0.25, 3),
    greedy("evaluation", YOLO, "scene", 300, 0.001, 3),
    greedy("many", YOLO, "noise", 100, 0.01, 3),
    proposals("FPN", (1, 3, 200, 336), 4, 1000, 1000, 3),
    proposals("C4", (1, 15, 50, 84), 16, 6000, 1000, 3),
    classes("MultiClassNms", "no limits", (1, 20, 2000), "noise", nms_top_k=-1, keep_top_k=-1),
    classes(
        "MultiClassNms", "faces", (1, 2, 16800), "scene", background_label=0, nms_top_k=5000, keep_top_k=750
    ),
    classes("MultiClassNms", "batch", (8, 80, 2100), "scene", normalized=False),
    classes("MultiClassNms", "R-CNN, many", (2, 80, 1000), "noise", own_boxes=True),
    classes("MultiClassNms", "tiny", (1, 3, 20), "noise"),
    classes("MatrixNms", "gaussian", (1, 80, 8400), "scene", use_gaussian=True, score_threshold=0.001),
    classes("MatrixNms", "no limits", (1, 5, 1000), "noise", nms_top_k=-1, keep_top_k=-1),
    greedy("one class", (1, 1, 25200), "scene", 300, 0.001),
    greedy("no limit", (1, 1, 5000), "noise", 5000, 0.0),
    greedy("tiny", (1, 3, 20), "noise", 10, 0.1),
    torchvision_nms(100, 1, "scene"),
    torchvision_nms(5000, 5, "scene"),
    torchvision_nms(20000, 90, "noise"),
    torchvision_nms(10000, 1, "noise"),
    proposals("coarsest", (2, 3, 13, 21), 64, 1000, 1000),
    proposals("training", (1, 15, 50, 84), 16, 12000, 2000),
    *(workload for seed in SWEEP_SEEDS for workload in _sweep(seed)),
]

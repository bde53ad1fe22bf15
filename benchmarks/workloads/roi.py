"""RoI pooling and its gradients."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.runners import in_onnxruntime, in_openvino, in_paddle, in_torch
from benchmarks.workloads import SWEEP_SEEDS, Arrays, Runner, Workload, normal

Attributes = Mapping[str, Any]
Shape = tuple[int, int, int, int]


def random_boxes(rng: np.random.Generator, count: int, shape: Shape, scale: float) -> Any:
    """Centres anywhere, sides log-uniform from 5% to 90% of the image, aspect up to 2; grouped by image."""
    image = np.array([shape[3], shape[2]]) / scale
    centres = rng.uniform(0, 1, (count, 2)) * image
    sides = np.exp(rng.uniform(np.log(0.05), np.log(0.9), (count, 1))) * image
    sides *= 2 ** (rng.uniform(-0.5, 0.5, (count, 1)) * [1, -1])
    corners = np.clip(np.hstack([centres - sides / 2, centres + sides / 2]), 0, np.tile(image - 1, 2))
    return np.column_stack([np.sort(rng.integers(0, shape[0], count)), corners]).astype(np.float32)


def _grid(attributes: Attributes) -> tuple[int, int]:
    return attributes["pooled_height"], attributes["pooled_width"]


def _paddle_inputs(inputs: Arrays, x: Any) -> list[Any]:
    counts = np.bincount(inputs["rois"][:, 0].astype(int), minlength=len(x)).astype(np.int32)
    return [x, inputs["rois"][:, 1:].copy(), counts]


def _paddle(function: str) -> Any:
    def prepare(inputs: Arrays, a: Attributes, threads: int) -> Runner:
        import paddle

        x, extra = inputs["x"], []
        if function == "roi_align":
            x, scale, extra = x[0], a["spatial_scales"][0], [a["sampling_ratio"] or -1, True]
        else:
            scale = a["spatial_scale"]
        pool = getattr(paddle.vision.ops, function)
        return in_paddle(lambda *t: pool(*t, _grid(a), scale, *extra), _paddle_inputs(inputs, x), threads)

    return prepare


def _torchvision(function: str) -> Any:
    def prepare(inputs: Arrays, a: Attributes, threads: int) -> Runner:
        import torchvision

        x, extra = inputs["x"], [a["sampling_ratio"]] if "sampling_ratio" in a else []
        if function == "roi_align":
            x, scale, extra = x[0], a["spatial_scales"][0], [*extra, True]
        else:
            scale = a["spatial_scale"]
        pool = getattr(torchvision.ops, function)
        return in_torch(lambda *t: pool(*t, _grid(a), scale, *extra), [x, inputs["rois"]], threads)

    return prepare


def _torchvision_backward(function: str) -> Any:
    def prepare(inputs: Arrays, a: Attributes, threads: int) -> Runner:
        import torch
        import torchvision  # noqa: F401  Importing it registers the operators.

        settings = a["spatial_scale"], *_grid(a)
        x, rois = torch.from_numpy(inputs["x"]), torch.from_numpy(inputs["rois"])
        saved = getattr(torch.ops.torchvision, function)(x, rois, *settings)[1]
        backward = getattr(torch.ops.torchvision, f"_{function}_backward")
        return in_torch(lambda dy: backward(dy, rois, saved, *settings, *x.shape), [inputs["dy"]], threads)

    return prepare


def _max_in_openvino(inputs: Arrays, a: Attributes, threads: int) -> Runner:
    def build(opset: Any, x: Any, rois: Any) -> Any:
        return opset.roi_pooling(x, rois, list(_grid(a)), a["spatial_scale"], "max")

    return in_openvino(build, [inputs["x"], inputs["rois"]], threads)


def _max_in_onnxruntime(inputs: Arrays, a: Attributes, threads: int) -> Runner:
    from onnx import helper

    node = helper.make_node(
        "MaxRoiPool", ["x", "rois"], ["y"], pooled_shape=_grid(a), spatial_scale=a["spatial_scale"]
    )
    return in_onnxruntime([node], inputs, threads)


def _mean_in_openvino(inputs: Arrays, a: Attributes, threads: int) -> Runner:
    def build(opset: Any, x: Any, rois: Any) -> Any:
        bins = a["pooled_height"]
        return opset.psroi_pooling(
            x, rois, inputs["x"].shape[1] // bins**2, bins, a["spatial_scale"], 1, 1, "average"
        )

    return in_openvino(build, [inputs["x"], inputs["rois"]], threads)


def _deformable_in_openvino(inputs: Arrays, a: Attributes, threads: int) -> Runner:
    def build(opset: Any, x: Any, rois: Any, trans: Any) -> Any:
        bins, samples = a["pooled_height"], a["sample_per_part"]
        settings = a["spatial_scale"], bins, "bilinear_deformable", samples, samples, a["trans_std"], bins
        return opset.deformable_psroi_pooling(x, rois, a["output_channels"], *settings, offsets=trans)

    return in_openvino(build, [inputs["x"], inputs["rois"], inputs["trans"]], threads)


def _deformable_in_paddle2(inputs: Arrays, a: Attributes, threads: int) -> Runner:
    import paddle

    x, rois, counts = _paddle_inputs(inputs, inputs["x"])
    x, trans = (paddle.to_tensor(array, stop_gradient="dy" not in inputs) for array in (x, inputs["trans"]))
    rois = paddle.to_tensor(rois)
    rois.get_tensor().set_recursive_sequence_lengths([counts.tolist()])
    settings = {name: value for name, value in a.items() if name != "output_channels"}
    settings |= {"no_trans": False, "output_dim": a["output_channels"], "part_size": list(_grid(a))}

    def pool() -> Any:
        flat = [item for pair in settings.items() for item in pair]
        return paddle._legacy_C_ops.deformable_psroi_pooling(x, rois, trans, *flat)[1]

    if "dy" not in inputs:
        return in_paddle(pool, [], threads)
    y = pool()
    return in_paddle(lambda dy: paddle.grad(y, [x, trans], dy, retain_graph=True), [inputs["dy"]], threads)


def _align_inputs(inputs: Arrays) -> Arrays:
    rois = inputs["rois"]
    return {"x": inputs["x"][0], "rois": rois[:, 1:].copy(), "images": rois[:, 0].astype(np.int64)}


def _align_in_onnxruntime(inputs: Arrays, a: Attributes, threads: int) -> Runner:
    from onnx import helper

    settings = dict(zip(["output_height", "output_width"], _grid(a), strict=True))
    settings |= {"sampling_ratio": a["sampling_ratio"], "spatial_scale": a["spatial_scales"][0]}
    node = helper.make_node("RoiAlign", ["x", "rois", "images"], ["y"], **settings)
    return in_onnxruntime([node], _align_inputs(inputs), threads)


def _align_in_openvino(inputs: Arrays, a: Attributes, threads: int) -> Runner:
    def build(opset: Any, *tensors: Any) -> Any:
        settings = a["sampling_ratio"], a["spatial_scales"][0], "avg", "half_pixel_for_nn"
        return opset.roi_align(*tensors, *_grid(a), *settings)

    return in_openvino(build, list(_align_inputs(inputs).values()), threads)


_PEERS = {
    "RoiPool": {
        "openvino": _max_in_openvino,
        "onnxruntime": _max_in_onnxruntime,
        "torch": _torchvision("roi_pool"),
        "paddle": _paddle("roi_pool"),
    },
    "PSRoiPool": {"openvino": _mean_in_openvino, "paddle": _paddle("psroi_pool")},
    "DeformablePSRoiPool": {"openvino": _deformable_in_openvino, "paddle2": _deformable_in_paddle2},
    "MultiLevelRoiAlign": {
        "onnxruntime": _align_in_onnxruntime,
        "openvino": _align_in_openvino,
        "torch": _torchvision("roi_align"),
        "paddle": _paddle("roi_align"),
    },
    "PSRoiAlign": {"torch": _torchvision("ps_roi_align")},
    "RoiPoolGrad": {"torch": _torchvision_backward("roi_pool")},
    "PSRoiPoolGrad": {"torch": _torchvision_backward("ps_roi_pool")},
    "DeformablePSRoiPoolGrad": {"paddle2": _deformable_in_paddle2},
}


def pooling(
    op: str,
    label: str,
    shape: Shape,
    boxes: int,
    bins: int,
    scale: float,
    target: float | None = None,
    **more: Any,
) -> Workload:
    """`more` may hold `groups` for deformable pooling, `samples` and the workload's `group`."""
    groups = more.get("groups", bins if op.startswith("PS") else 1)
    channels = shape[1] // groups**2
    attributes: dict[str, Any] = {"pooled_height": bins, "pooled_width": bins, "spatial_scale": scale}
    peers = dict(_PEERS[op])
    if op.startswith("Deformable"):
        attributes |= {"group_size": [groups] * 2, "output_channels": channels, "trans_std": 0.1}
        attributes["sample_per_part"] = more.get("samples", 4)
        if groups != bins:
            peers.pop("openvino", None)
    if op.endswith("Align"):
        attributes["sampling_ratio"] = more.get("samples", 2)
    if op == "MultiLevelRoiAlign":
        attributes["spatial_scales"] = [attributes.pop("spatial_scale")]
    if op == "PSRoiPoolGrad":
        attributes["convention"] = "torchvision"

    def make_inputs(rng: np.random.Generator) -> Arrays:
        inputs = {"x": normal(rng, *shape), "rois": random_boxes(rng, boxes, shape, scale)}
        if op.startswith("Deformable"):
            inputs["trans"] = normal(rng, boxes, 2, bins, bins)
        if op.endswith("Grad"):
            inputs["dy"] = normal(rng, boxes, channels, bins, bins)
        if op == "RoiPoolGrad":
            inputs["argmax"] = _argmax(inputs, attributes)
        return inputs | {"x": [inputs["x"]]} if op == "MultiLevelRoiAlign" else inputs

    outputs = ["dx", "dtrans"][: 1 + op.startswith("Deformable")] if op.endswith("Grad") else ["y"]
    name = f"{op} {label} {'×'.join(map(str, shape))}, {boxes} boxes".replace("  ", " ")
    group = more.get("group", "headline" if target else "other")
    # OpenVINO rounds some bin edges otherwise, and torchvision's PS-RoI backward is wrong at the map's edge.
    agreement = {"RoiPool": 0.97, "PSRoiPoolGrad": 0.8}.get(op, 0.999)
    return Workload(name, op, make_inputs, attributes, peers, group, target, outputs, agreement)


def _argmax(inputs: Arrays, attributes: Attributes) -> Any:
    from ortops import ops

    nodes = ops.RoiPool(x="x", rois="rois", y="y", argmax="argmax", **attributes).nodes()
    return in_onnxruntime(nodes, {"x": inputs["x"], "rois": inputs["rois"]}, 1, ["argmax"])()[0]


def _sweep(op: str, seed: int) -> Workload:
    rng = np.random.default_rng([seed, len(op)])

    def between(low: int, high: int) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    bins = int(rng.choice([2, 3, 5, 6, 7, 7, 7, 14]))
    sensitive = op.startswith("PS") or (op.startswith("Deformable") and seed % 2 == 0)
    channels = between(2, 4000 // bins**2) * bins**2 if sensitive else between(3, 512)
    shape = int(rng.choice([1, 1, 2, 4])), channels, between(8, 80), between(8, 120)
    more = {"groups": bins if sensitive else 1, "samples": int(rng.choice([1, 2, 4])), "group": "sweep"}
    return pooling(op, f"{bins}×{bins}", shape, between(2, 600), bins, 1 / 16, **more)


OPS = list(_PEERS)
SMALL, RFCN, VGG16 = (5, 128, 64, 64), (1, 3969, 38, 63), (1, 512, 38, 50)

WORKLOADS = [
    pooling("DeformablePSRoiPool", "small", SMALL, 16, 8, 1 / 4, 30),
    pooling("DeformablePSRoiPool", "R-FCN", RFCN, 300, 7, 1 / 16, 50, groups=7),
    pooling("DeformablePSRoiPool", "C4", (1, 256, 50, 84), 300, 7, 1 / 16, 50),
    pooling("PSRoiPool", "small", SMALL, 16, 8, 1 / 4, 1),
    pooling("PSRoiPool", "R-FCN", RFCN, 300, 7, 1 / 16, 8),
    pooling("RoiPool", "small", SMALL, 16, 8, 1 / 4, 3),
    pooling("RoiPool", "VGG16", VGG16, 300, 7, 1 / 16, 3),
    pooling("MultiLevelRoiAlign", "FPN", (1, 256, 100, 168), 1000, 7, 1 / 8, 5),
    pooling("DeformablePSRoiPoolGrad", "R-FCN", RFCN, 128, 7, 1 / 16, 15, groups=7),
    pooling("PSRoiPoolGrad", "R-FCN", RFCN, 128, 7, 1 / 16, 2),
    pooling("RoiPool", "one box", (1, 256, 100, 168), 1, 7, 1 / 8),
    pooling("RoiPool", "RGB", (2, 3, 224, 224), 50, 14, 1.0),
    pooling("RoiPool", "odd", (3, 37, 23, 41), 77, 5, 1 / 16),
    pooling("RoiPool", "many", (1, 64, 38, 50), 5000, 7, 1 / 16),
    pooling("RoiPool", "one bin", (1, 512, 14, 14), 400, 1, 1 / 32),
    pooling("RoiPool", "large map", (1, 256, 200, 336), 300, 7, 1 / 4),
    pooling("PSRoiPool", "box head", (1, 392, 38, 63), 300, 7, 1 / 16),
    pooling("PSRoiPool", "light head", (2, 490, 50, 75), 2000, 7, 1 / 16),
    pooling("PSRoiPool", "few", (1, 1029, 38, 63), 5, 7, 1 / 16),
    pooling("PSRoiPool", "odd", (3, 27, 31, 17), 41, 3, 1 / 8),
    pooling("DeformablePSRoiPool", "few", RFCN, 5, 7, 1 / 16, groups=7),
    pooling("DeformablePSRoiPool", "two outputs", SMALL, 16, 8, 1 / 4, groups=8),
    pooling("DeformablePSRoiPool", "odd", (3, 19, 23, 41), 77, 5, 1 / 16, samples=3),
    pooling("MultiLevelRoiAlign", "mask head", (1, 256, 50, 84), 100, 14, 1 / 16),
    pooling("MultiLevelRoiAlign", "few", (1, 256, 200, 336), 5, 7, 1 / 4),
    pooling("MultiLevelRoiAlign", "adaptive", (2, 64, 50, 84), 300, 7, 1 / 16, samples=0),
    pooling("MultiLevelRoiAlign", "RGB crops", (1, 3, 480, 640), 20, 64, 1.0, samples=1),
    pooling("PSRoiAlign", "R-FCN", RFCN, 300, 7, 1 / 16),
    pooling("RoiPoolGrad", "VGG16", VGG16, 128, 7, 1 / 16),
    pooling("RoiPoolGrad", "small", SMALL, 16, 8, 1 / 4),
    pooling("PSRoiPoolGrad", "small", SMALL, 16, 8, 1 / 4),
    pooling("DeformablePSRoiPoolGrad", "C4", (1, 256, 50, 84), 128, 7, 1 / 16),
    *(_sweep(op, seed) for op in OPS for seed in SWEEP_SEEDS),
]

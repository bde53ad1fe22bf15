"""Times the CUDA kernels beside their baselines. `tests/cuda/check.py gpu` builds them and runs this.

Inputs and outputs stay on the device, and each time comes from replaying a CUDA graph of several calls.
"""

import argparse
import ctypes
import re
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision

from benchmarks.workloads import Arrays, Workload, all_workloads, normal
from benchmarks.workloads.detection import classes, greedy, proposals
from benchmarks.workloads.roi import SMALL, pooling
from ortops import ops
from support import cuda
from support.calls import Backend, Call, call

EMULATED = cuda.CudaBackend.emulated
CALLS, REPLAYS, ROUNDS = (1, 1, 1) if EMULATED else (10, 10, 7)
DEVICE = "cpu" if EMULATED else "cuda"

Timing = tuple[float, list[Any]]  # Seconds for one call, and its outputs.


def best_time(replay: Callable[[int], Any]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        replay(REPLAYS)
        times.append(time.perf_counter() - start)
    return min(times) / (CALLS * REPLAYS)


def time_on_stand_in(run: Callable[[], Any]) -> float:
    cuda.capture(lambda: [run() for _ in range(CALLS)])
    return best_time(cuda.replay)


def time_in_torch(run: Callable[[], Any]) -> Timing:
    outputs = [run().cpu().numpy()]
    if EMULATED:
        return best_time(lambda _: run()), outputs
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            run()

    def replay(times: int) -> None:
        for _ in range(times):
            graph.replay()
        torch.cuda.synchronize()

    return best_time(replay), outputs


def time_ours(example: Call, expected: list[Any]) -> Timing:
    bound = cuda.Bound(example.model(), example.feeds, expected)
    try:
        seconds = time_on_stand_in(bound.run)
    except RuntimeError as error:
        if "cannot be captured" not in str(error):
            raise
        seconds = best_time(lambda times: [bound.run() for _ in range(times * CALLS)])
    return seconds, bound.read()


def time_torchvision(example: Call, _expected: list[Any]) -> Timing:
    feeds = example.feeds
    x, rois = (
        torch.from_numpy(array).to(DEVICE) for array in (feeds.get("x", feeds.get("x0")), feeds["rois"])
    )
    a = example.attributes
    bins = a["pooled_height"], a["pooled_width"]
    if example.op == "MultiLevelRoiAlign":
        settings = a["spatial_scales"][0], a["sampling_ratio"], True
        return time_in_torch(lambda: torchvision.ops.roi_align(x, rois, bins, *settings))
    pool = torchvision.ops.roi_pool if example.op == "RoiPool" else torchvision.ops.ps_roi_pool
    return time_in_torch(lambda: pool(x, rois, bins, a["spatial_scale"]))


def time_torch_top_k(example: Call, _expected: list[Any]) -> Timing:
    x, k = torch.from_numpy(example.inputs["x"]).to(DEVICE), example.inputs["k"].item()
    return time_in_torch(lambda: x.topk(k).values)


class NaiveProblem(ctypes.Structure):
    """`Problem` in naive_pooling.cu."""

    _fields_ = [("tensors", ctypes.c_void_p * 7), ("sizes", ctypes.c_int * 9), ("scales", ctypes.c_float * 2)]


def time_naive(example: Call, expected: list[Any]) -> Timing:
    arrays = example.inputs | dict(zip(example.outputs, map(np.ones_like, expected), strict=True))
    copies = {name: cuda.DeviceArray(array) for name, array in arrays.items()}
    a, names = example.attributes, ["x", "rois", "trans", "dy", "y", "dx", "dtrans"]
    pooled = a["output_channels"], a["pooled_height"], a["group_size"][0], a["sample_per_part"]
    problem = NaiveProblem(
        tuple(copies[name].address if name in copies else None for name in names),
        (len(arrays["rois"]), *arrays["x"].shape, *pooled),
        (a["spatial_scale"], a["trans_std"]),
    )
    launch = ctypes.CDLL(str(Path(cuda.BUILD, "libnaive_pooling.so"))).NaivePooling
    stream = ctypes.c_void_p(cuda.stand_in().StandInStream())
    seconds = time_on_stand_in(lambda: launch(ctypes.byref(problem), stream))
    return seconds, [copies[name].read() for name in example.outputs]


def time_copy(example: Call, expected: list[Any]) -> Timing:
    """A copy that moves as many bytes as the operator must."""
    inputs = [] if example.op == "CropTensor" else example.feeds.values()
    moved = sum(array.nbytes for array in [*(inputs or expected), *expected])
    source = torch.randn(moved // 8, device=DEVICE)
    target = torch.empty_like(source)
    return time_in_torch(lambda: target.copy_(source))[0], []


Baseline = tuple[str, Callable[[Call, list[Any]], Timing], float]  # Its name, its timer and the target ratio.
BASELINES: dict[str, Baseline] = {
    **dict.fromkeys(["RoiPool", "PSRoiPool", "MultiLevelRoiAlign"], ("torchvision", time_torchvision, 2)),
    **dict.fromkeys(["DeformablePSRoiPool", "DeformablePSRoiPoolGrad"], ("naive", time_naive, 3)),
    **dict.fromkeys(
        ["CrossMapNorm", "CrossMapNormGrad", "Reduce", "CropTensor", "AbsMaxQuantize", "AbsMaxDequantize"],
        ("copy", time_copy, 0.8),
    ),
    "BiasActivation": ("copy", time_copy, 0.8),
    "LongTopK": ("torch", time_torch_top_k, 1),
}


def without_offsets(workload: Workload) -> Workload:
    def make_inputs(rng: np.random.Generator) -> Arrays:
        return workload.make_inputs(rng) | {"trans": None}

    return replace(workload, make_inputs=make_inputs, outputs=workload.outputs[:1])


def padded(workload: Workload, **attributes: Any) -> Workload:
    """The form that never waits, and so can be replayed."""
    outputs = ["selected", "counts"] if workload.op == "GreedyNms" else workload.outputs
    names: dict[str, Any] = {"name": f"Padded{workload.name}", "op": f"Padded{workload.op}"}
    return replace(workload, **names, attributes={**workload.attributes, **attributes}, outputs=outputs)


def top_k(label: str, shape: tuple[int, ...], k: int) -> Workload:
    def make_inputs(rng: np.random.Generator) -> Arrays:
        return {"x": normal(rng, *shape), "k": np.array([k])}

    name = f"LongTopK {label} {k} of {'×'.join(map(str, shape))}"
    return Workload(name, "LongTopK", make_inputs, {}, {}, outputs=["values", "indices"])


def bias(shape: tuple[int, ...], dtype: str, activation: str, residual: bool = False) -> Workload:
    def make_inputs(rng: np.random.Generator) -> Arrays:
        shapes = {"x": shape, "bias": shape[-1:]} | ({"residual": shape} if residual else {})
        return {name: normal(rng, *sizes).astype(dtype) for name, sizes in shapes.items()}

    name = f"BiasActivation {activation}{', residual' * residual}, {dtype} {'×'.join(map(str, shape))}"
    return Workload(name, "BiasActivation", make_inputs, {"activation": activation}, {})


def card_table() -> dict[str, tuple[Workload, str]]:
    """The operators that were made for the card, at the sizes that detectors give them."""
    one_list = padded(greedy("one list", (1, 1, 6000), "noise", 6000, 0.0), rows=6000)
    others = [
        padded(greedy("one class", (1, 1, 25200), "scene", 300, 0.001), rows=300),
        padded(proposals("FPN", (1, 3, 200, 336), 4, 1000, 1000)),
        padded(proposals("C4", (1, 15, 50, 84), 16, 6000, 1000)),
        padded(classes("MultiClassNms", "few", (1, 80, 8400), "scene", score_threshold=0.25)),
        padded(classes("MatrixNms", "PP-YOLO", (1, 80, 22743), "scene", nms_top_k=-1)),
        padded(classes("MatrixNms", "many", (1, 80, 8400), "noise", nms_top_k=400)),
        top_k("RT-DETR", (1, 24000), 300),
        top_k("Faster R-CNN", (1, 163200), 1000),
        top_k("RetinaNet", (11138400,), 1000),
        bias((1, 200, 272, 256), "float32", "relu", residual=True),
        bias((1, 200, 272, 256), "float16", "relu", residual=True),
        bias((1, 320, 320, 64), "float16", "silu"),
        bias((18088, 1024), "float16", "gelu"),
    ]
    return {one_list.name: (one_list, "  target on an H100: 150 µs")} | {w.name: (w, "") for w in others}


def paddle_table() -> dict[str, tuple[Workload, str]]:
    """The workloads for which Paddle published kernel times, each with a note of its time."""
    rows = {}
    for suffix, times in (("", (18, 30, 5.9, 12.6)), ("Grad", (47, 120, 19, 22))):
        size = SMALL, 16, 8, 1 / 4
        workloads = [
            pooling(f"DeformablePSRoiPool{suffix}", "small, 2 outputs", *size, groups=8),
            without_offsets(pooling(f"DeformablePSRoiPool{suffix}", "small, no offsets", *size)),
            pooling(f"PSRoiPool{suffix}", "small", *size),
            pooling(f"RoiPool{suffix}", "small", *size),
        ]
        rows |= {
            w.name: (w, f"  Paddle on a V100: {published:g} µs")
            for w, published in zip(workloads, times, strict=True)
        }
    return rows


def agree(got: list[Any], expected: list[Any]) -> bool:
    pairs = zip(got, expected, strict=False)
    return all(np.isclose(a, b, 1e-3, 1e-3, equal_nan=True).mean() > 0.999 for a, b in pairs if a.size)


def measure(workload: Workload) -> str:
    inputs = workload.make_inputs(np.random.default_rng(0))
    example = call(workload.op, workload.outputs, **inputs, **workload.attributes)
    if example.op == "PSRoiPool":
        example = example.but(convention="torchvision")
    expected = Backend().run(example, threads=0)
    seconds, outputs = time_ours(example, expected)
    if workload.agreement and not agree(outputs, expected):
        raise SystemExit(f"{workload.name}: the results differ from the CPU's")
    line = f"{workload.name:<66} {seconds * 1e6:9.1f} µs"
    if example.op in BASELINES:
        name, timer, target = BASELINES[example.op]
        theirs, outputs = timer(example, expected)
        line += f"  {theirs / seconds:5.2f}× {name} (target {target:g}×)"
        line += "" if agree(outputs, expected) else ", whose results differ"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for workload names")
    pattern = parser.parse_args().pattern
    print("Emulated: these times mean nothing" if EMULATED else torch.cuda.get_device_name())
    headline = {
        name: (w, "")
        for name, w in all_workloads().items()
        if w.group == "headline" and "cuda" in ops.OPERATORS[w.op].devices
    }
    for name, (workload, note) in (headline | card_table() | paddle_table()).items():
        if re.search(pattern, name):
            print(measure(workload) + note, flush=True)

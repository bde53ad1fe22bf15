"""Times our PyTorch layers beside torchvision's, forward and backward, on the CPU and on any GPU."""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torchvision

from benchmarks.workloads.roi import random_boxes
from ortops.torch import layers

_SCALE = 1 / 16
_PEERS = {
    "RoiPool": (torchvision.ops.roi_pool, {}),
    "PSRoiPool": (torchvision.ops.ps_roi_pool, {"convention": "torchvision"}),
}
# A name, the operator, the map's shape, and the numbers of boxes and of bins along a side.
_CASES = [
    ("one bin (the cost of a call)", "RoiPool", (1, 1, 4, 4), 1, 1),
    ("VGG16", "RoiPool", (1, 512, 38, 50), 300, 7),
    ("VGG16, training batch", "RoiPool", (2, 512, 38, 50), 128, 7),
    ("R-FCN", "PSRoiPool", (1, 3969, 38, 63), 300, 7),
    ("R-FCN, training batch", "PSRoiPool", (1, 3969, 38, 63), 128, 7),
    ("odd sizes", "RoiPool", (3, 37, 23, 31), 57, 5),
    ("odd sizes", "PSRoiPool", (3, 99, 23, 31), 57, 3),
]


def _seconds(call: Callable[[], Any], number: int, device: str) -> float:
    """Includes the wait for all that the calls have queued."""
    seconds = timeit.timeit(call, number=number)
    return (seconds + timeit.timeit(torch.get_device_module(device).synchronize, number=1)) / number


def best_times(calls: list[Callable[[], Any]], device: str = "cpu") -> list[float]:
    """Milliseconds for each call. They take turns."""
    numbers = [max(1, int(0.02 / min(_seconds(call, 1, device) for _ in range(2)))) for call in calls]
    rounds = [
        [_seconds(call, number, device) for call, number in zip(calls, numbers, strict=True)]
        for _ in range(3)
    ]
    return (1e3 * np.min(rounds, 0)).tolist()


def _measure(operator: str, shape: tuple[int, int, int, int], boxes: int, bins: int, device: str) -> str:
    x = torch.randn(shape, requires_grad=True, device=device)
    rois = torch.from_numpy(random_boxes(np.random.default_rng(0), boxes, shape, _SCALE)).to(device)
    peer, attributes = _PEERS[operator]
    layer = getattr(layers, operator)(
        pooled_height=bins, pooled_width=bins, spatial_scale=_SCALE, **attributes
    )
    forwards = [partial(layer, x, rois), partial(peer, x, rois, bins, _SCALE)]
    torch.testing.assert_close(forwards[0](), forwards[1]())
    dy = torch.randn_like(forwards[0]())

    def both_ways(forward: Callable[[], Any]) -> Any:
        return torch.autograd.grad(forward(), x, dy)

    pairs = (
        best_times([*forwards], device),
        best_times([partial(both_ways, forward) for forward in forwards], device),
    )
    return " | ".join(f"{ours:8.3f} ms against {theirs:8.3f} {theirs / ours:5.1f}×" for ours, theirs in pairs)


def main() -> None:
    print(f"{'':<49}{'forward':<38}forward and backward")
    for device, threads in [("cpu", 1), ("cpu", 2), *[("cuda", 1)] * torch.cuda.is_available()]:
        torch.set_num_threads(threads)
        for name, operator, shape, boxes, bins in _CASES:
            times = _measure(operator, shape, boxes, bins, device)
            print(f"{operator + ', ' + name:<40} {device:<4} {threads}t {times}", flush=True)


if __name__ == "__main__":
    main()

"""Times our PyTorch layers beside torchvision's CPU operators, with and without the backward pass."""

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


def best_times(calls: list[Callable[[], Any]]) -> list[float]:
    """Milliseconds for each call. They take turns."""
    numbers = [max(1, int(0.02 / min(timeit.repeat(call, number=1, repeat=2)))) for call in calls]
    rounds = [
        [timeit.timeit(call, number=number) / number for call, number in zip(calls, numbers, strict=True)]
        for _ in range(3)
    ]
    return (1e3 * np.min(rounds, 0)).tolist()


def _measure(operator: str, shape: tuple[int, int, int, int], boxes: int, bins: int) -> str:
    x = torch.randn(shape, requires_grad=True)
    rois = torch.from_numpy(random_boxes(np.random.default_rng(0), boxes, shape, _SCALE))
    peer, attributes = _PEERS[operator]
    layer = getattr(layers, operator)(
        pooled_height=bins, pooled_width=bins, spatial_scale=_SCALE, **attributes
    )
    forwards = [partial(layer, x, rois), partial(peer, x, rois, bins, _SCALE)]
    torch.testing.assert_close(forwards[0](), forwards[1]())
    dy = torch.randn_like(forwards[0]())

    def both_ways(forward: Callable[[], Any]) -> Any:
        return torch.autograd.grad(forward(), x, dy)

    pairs = best_times([*forwards]), best_times([partial(both_ways, forward) for forward in forwards])
    return " | ".join(f"{ours:8.3f} ms against {theirs:8.3f} {theirs / ours:5.1f}×" for ours, theirs in pairs)


def main() -> None:
    print(f"{'':<44}{'forward':<38}forward and backward")
    for threads in (1, 2):
        torch.set_num_threads(threads)
        for name, operator, shape, boxes, bins in _CASES:
            times = _measure(operator, shape, boxes, bins)
            print(f"{operator + ', ' + name:<40} {threads}t {times}", flush=True)


if __name__ == "__main__":
    main()

"""What ten times the work costs each operator in time and in memory, at one thread.

Memory is the inputs and all that a run adds at its peak.
"""

import argparse
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.memory import in_fresh_process, peak_growth
from benchmarks.runners import in_ortops
from benchmarks.worker import best_time
from benchmarks.workloads import Workload, attention, detection, quantization, roi, tensor

Family = Callable[[int], Workload]


def _pooling(op: str, boxes: int = 300, outputs: int = 16, width: int = 60) -> Workload:
    groups = 7 if "PS" in op else 1
    channels = outputs * (49 if "PS" in op else 16)
    return roi.pooling(op, "", (1, channels, 40, width), boxes, 7, 1 / 16, groups=groups)


def _unlimited(boxes: int, side: float) -> Workload:
    return detection.torchvision_nms(boxes, 1, "noise", side)


def _tensors(direction: int) -> dict[str, Family]:
    """All outgrow the cache from the start, lest a ratio measure the step from cache to memory."""
    pairs: dict[str, Callable[[int], list[Workload]]] = {
        "CrossMapNorm": lambda n: tensor.cross_map_norm((32 * n, 192, 56, 56)),
        "Reduce": lambda n: tensor.reduce("max", (32 * n, 192, 56, 56), 1),
        "CropTensor": lambda n: tensor.crop((32 * n, 192, 56, 56), (32 * n, 192, 48, 48)),
        "GumbelSoftmax": lambda n: tensor.gumbel_softmax((20_000 * n, 1000)),
    }
    return {
        f"{op}{'Grad' * direction}, rows": partial(lambda pair, n: pair(n)[direction], pair)
        for op, pair in pairs.items()
    }


FAMILIES: dict[str, Family] = {
    **{f"{op}, boxes": partial(lambda op, n: _pooling(op, boxes=2000 * n), op) for op in roi.OPS},
    **{f"{op}, channels": partial(lambda op, n: _pooling(op, outputs=128 * n), op) for op in roi.OPS},
    **{f"{op}, map": partial(lambda op, n: _pooling(op, outputs=64, width=200 * n), op) for op in roi.OPS},
    **_tensors(0),
    **_tensors(1),
    **{
        f"{op}, rows": partial(lambda op, n: quantization.quantization(op, (32 * n, 192, 56, 56), 1), op)
        for op in quantization.OPS
    },
    "DeformableAttention, queries": lambda n: attention.attention("", (64, 84), 4, 5000 * n),
    "MultiClassNms, boxes": lambda n: detection.classes("MultiClassNms", "", (1, 80, 200_000 * n), "noise"),
    "MatrixNms, boxes": lambda n: detection.classes("MatrixNms", "", (1, 80, 200_000 * n), "noise"),
    "GreedyNms, boxes": lambda n: detection.greedy("", (1, 80, 200_000 * n), "noise", 100, 0.01),
    "GreedyNms, all boxes of a growing image": lambda n: _unlimited(20_000 * n, 2000 * n**0.5),
    "GreedyNms, all boxes of one image": lambda n: _unlimited(20_000 * n, 2000),
    "GenerateProposals, anchors": lambda n: detection.proposals("", (1, 15, 200, 336 * n), 4, 6000, 1000),
}


def measure(family: str, size: int) -> tuple[float, int]:
    """Seconds and bytes."""
    workload = FAMILIES[family](size)
    inputs = workload.make_inputs(np.random.default_rng(0))
    run = in_ortops(workload, inputs, 1)
    memory = peak_growth(run)[1] + sum(np.asarray(array).nbytes for array in inputs.values())
    return min(best_time(run, 0.1) for _ in range(4)), memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the rows' names")
    for family in filter(partial(re.search, parser.parse_args().pattern), sorted(FAMILIES)):
        small, large = (in_fresh_process(measure, family, size) for size in (1, 10))
        print(
            f"{family:<38} {small[0] * 1e3:8.2f} ms ×{large[0] / small[0]:<5.1f}"
            f" {small[1] / 1e6:6.1f} MB ×{large[1] / small[1]:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()

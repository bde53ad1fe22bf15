"""The tensor operators and their gradients. A peer's gradient is its backward pass alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.runners import in_paddle, in_torch, standard_peers
from benchmarks.workloads import SWEEP_SEEDS, Arrays, Peer, Runner, Workload, normal

Shape = tuple[int, ...]
# Given a framework's module and one of its tensors, computes the operator.
Eager = Callable[[Any, Any], Any]


def _torch(function: Eager) -> Peer:
    def prepare(inputs: Arrays, _attributes: Any, threads: int) -> Runner:
        import torch

        if "dy" not in inputs:
            return in_torch(lambda x: function(torch, x), [inputs["x"]], threads)
        x = torch.from_numpy(inputs["x"]).requires_grad_()
        y = function(torch, x)
        return in_torch(
            lambda dy: torch.autograd.grad(y, x, dy, retain_graph=True)[0].contiguous(),
            [inputs["dy"]],
            threads,
        )

    return prepare


def _paddle(function: Eager) -> Peer:
    def prepare(inputs: Arrays, _attributes: Any, threads: int) -> Runner:
        import paddle

        if "dy" not in inputs:
            return in_paddle(lambda x: function(paddle, x), [inputs["x"]], threads)
        x = paddle.to_tensor(inputs["x"], stop_gradient=False)
        y = function(paddle, x)
        return in_paddle(lambda dy: paddle.grad(y, x, dy, retain_graph=True), [inputs["dy"]], threads)

    return prepare


def _standard(
    op: str, source: str, constants: Mapping[str, Sequence[int]], **attributes: Any
) -> dict[str, Peer]:
    def spell(inputs: Arrays) -> tuple[list[Any], Arrays, Arrays]:
        from onnx import helper

        node = helper.make_node(op, [source, *constants], ["y"], **attributes)
        return (
            [node],
            {source: inputs[source]},
            {name: np.array(v, np.int64) for name, v in constants.items()},
        )

    return standard_peers(spell)


def label(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def _pair(
    op: str,
    name: str,
    x: Shape,
    y: Shape,
    attributes: dict[str, Any],
    eager: dict[str, Peer],
    standard: dict[str, Peer],
) -> list[Workload]:
    """The operator and its gradient."""

    def with_dy(rng: np.random.Generator) -> Arrays:
        return {"dy": np.asarray(normal(rng, *y)), "x": normal(rng, *x)}

    return [
        Workload(f"{op} {name}", op, lambda rng: {"x": normal(rng, *x)}, attributes, eager | standard),
        Workload(f"{op}Grad {name}", f"{op}Grad", with_dy, attributes, eager, outputs=["dx"]),
    ]


def cross_map_norm(shape: Shape, size: int = 5, beta: float = 0.75) -> list[Workload]:
    alpha, k = 0.01, 2.0

    def in_paddle2(paddle: Any, x: Any) -> Any:
        return paddle._legacy_C_ops.lrn(x, "n", size, "alpha", alpha, "beta", beta, "k", k)[0]

    eager = {
        "paddle2": _paddle(in_paddle2),
        "torch": _torch(
            lambda torch, x: torch.nn.functional.local_response_norm(x, size, alpha * size, beta, k)
        ),
    }
    standard = _standard("LRN", "x", {}, size=size, alpha=alpha * size, beta=beta, bias=k)
    attributes = {"size": size, "alpha": alpha, "beta": beta, "k": k}
    return _pair(
        "CrossMapNorm", f"{label(shape)}, size {size}, beta {beta}", shape, shape, attributes, eager, standard
    )


def reduce(reduction: str, shape: Shape, *axes: int) -> list[Workload]:
    in_torch = "a" + reduction if reduction in ("max", "min") else reduction
    eager = {
        "torch": _torch(lambda torch, x: getattr(torch, in_torch)(x, axes)),
        "paddle": _paddle(lambda paddle, x: getattr(paddle, reduction)(x, list(axes))),
    }
    standard = _standard("Reduce" + reduction.title(), "x", {"axes": axes}, keepdims=0)
    name, y = f"{reduction} {label(shape)}, axes {list(axes)}", tuple(np.delete(shape, axes))
    forward, backward = _pair(
        "Reduce", name, shape, y, {"reduction": reduction, "axes": axes}, eager, standard
    )
    if reduction in ("max", "min"):  # Paddle's gradient for these is far the slowest, and would fill the run.
        backward = replace(
            backward, attributes={**backward.attributes, "ties": "split"}, peers={"torch": eager["torch"]}
        )
    return [forward, backward]


def crop(whole: Shape, shape: Shape) -> list[Workload]:
    starts = [(dim - size) // 2 for dim, size in zip(whole, shape, strict=True)]
    ends = np.add(starts, shape).tolist()
    window = tuple(map(slice, starts, ends))
    eager = {
        "torch": _torch(lambda _, x: x[window].clone()),
        "paddle": _paddle(lambda paddle, x: paddle.crop(x, list(shape), starts)),
    }
    standard = _standard("Slice", "x", {"starts": starts, "ends": ends})
    name, attributes = f"{label(whole)} to {label(shape)}", {"shape": shape, "offsets": starts}
    forward, backward = _pair("CropTensor", name, whole, shape, attributes, eager, standard)
    padding = _standard("Pad", "dy", {"pads": [*starts, *np.subtract(whole, ends)]})
    return [forward, replace(backward, peers=eager | padding)]


def gumbel_softmax(shape: Shape, axis: int = -1, hard: bool = False) -> list[Workload]:
    def spell(inputs: Arrays) -> tuple[list[Any], Arrays, Arrays]:
        from onnx import helper

        steps = [["RandomUniformLike", "x"], ["Log", "0"], ["Neg", "1"], ["Log", "2"], ["Sub", "x", "3"]]
        nodes = [helper.make_node(op, names, [str(index)]) for index, (op, *names) in enumerate(steps)]
        return (
            [*nodes, helper.make_node("Hardmax" if hard else "Softmax", ["4"], ["y"], axis=axis)],
            inputs,
            {},
        )

    def softmax_backward(inputs: Arrays, _attributes: Any, threads: int) -> Runner:
        import torch

        return in_torch(
            lambda *t: torch._softmax_backward_data(*t, axis, torch.float32), list(inputs.values()), threads
        )

    def dy_and_soft(rng: np.random.Generator) -> Arrays:
        return {"dy": normal(rng, *shape), "soft": rng.random(shape, np.float32) * 2 / shape[axis]}

    eager = {
        "torch": _torch(lambda torch, x: torch.nn.functional.gumbel_softmax(x, hard=hard, dim=axis)),
        "paddle": _paddle(lambda paddle, x: paddle.nn.functional.gumbel_softmax(x, hard=hard, axis=axis)),
    }
    name, attributes = f"{label(shape)}, axis {axis}{', hard' * hard}", {"axis": axis, "hard": hard}
    # OpenVINO would draw the noise once, when it compiles.
    standard = {"onnxruntime": standard_peers(spell)["onnxruntime"]}
    forward, backward = _pair("GumbelSoftmax", name, shape, shape, attributes, eager, standard)
    return [
        replace(forward, agreement=0),
        replace(backward, make_inputs=dy_and_soft, peers={"torch": softmax_backward}),
    ]


def random_shape(rng: np.random.Generator, rank: int) -> Shape:
    """From a thousand to four million elements, shared unevenly among the axes."""
    sizes = np.exp(rng.uniform(np.log(1e3), np.log(4e6)) * rng.dirichlet(np.ones(rank)))
    return tuple(max(round(size), 2) for size in sizes)


def _sweep(seed: int) -> list[Workload]:
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, int(rng.integers(2, 6)))
    axes = sorted(rng.permutation(len(shape))[: rng.integers(1, len(shape))].tolist())
    window = tuple(int(rng.choice([dim, rng.integers(dim // 2, dim)])) for dim in shape)
    batch, channels = int(rng.choice([1, 2, 8])), round(2 ** rng.uniform(3, 9))
    maps = batch, channels, *(round(2 ** rng.uniform(1, 6)) for _ in range(2))
    workloads = [
        *cross_map_norm(maps, int(rng.choice([3, 5, 7])), float(rng.choice([0.75, 0.5, 0.6]))),
        *reduce(str(rng.choice(["sum", "mean", "max", "min"])), shape, *axes),
        *crop(shape, window),
        *gumbel_softmax(shape, int(rng.integers(len(shape))), seed % 4 == 0),
    ]
    return [replace(workload, group="sweep") for workload in workloads]


def _targets(pair: list[Workload], *targets: float | None) -> list[Workload]:
    aimed = [replace(w, group="headline", target=t) if t else w for w, t in zip(pair, targets, strict=False)]
    return aimed + pair[len(targets) :]


WORKLOADS = [
    *_targets(cross_map_norm((1, 96, 55, 55)), 2.5),
    *_targets(cross_map_norm((16, 192, 56, 56)), 3)[:1],
    *_targets(cross_map_norm((4, 96, 55, 55)), None, 10),
    *cross_map_norm((1, 96, 55, 55), beta=0.6),
    *cross_map_norm((64, 100, 1, 3), size=7),
    *cross_map_norm((2, 64, 64, 64)),
    *cross_map_norm((32, 256, 6, 6)),
    *cross_map_norm((1, 16, 400, 600), size=3),
    *_targets(reduce("sum", (8, 256, 56, 56), 2, 3), 1),
    *_targets(reduce("max", (8, 256, 56, 56), 1), 2),
    *_targets(reduce("max", (8, 8400, 80), 2), 1),
    *reduce("mean", (32, 512, 7, 7), 2, 3),
    *reduce("mean", (32, 64, 28, 28), 0, 2, 3),
    *reduce("min", (16, 30, 40, 50), 1, 3),
    *reduce("sum", (500_000, 3), 0),
    *reduce("sum", (500_000, 3), 1),
    *reduce("max", (100_000, 4, 3), 1),
    *reduce("sum", (1000, 1000), 0, 1),
    *_targets(crop((8, 64, 128, 128), (8, 64, 100, 100)), 1),
    *crop((1, 3, 720, 1280), (1, 3, 640, 640)),
    *crop((720, 1280, 3), (640, 640, 3)),
    *crop((480, 640, 4), (480, 640, 3)),
    *crop((64, 256, 9, 9), (64, 256, 7, 7)),
    *_targets(gumbel_softmax((2048, 1000)), 8),
    *gumbel_softmax((2048, 1000), hard=True)[:1],
    *gumbel_softmax((50_000, 12)),
    *gumbel_softmax((200_000, 2)),
    *gumbel_softmax((4, 21, 96, 96), 1),
    *gumbel_softmax((2000, 80, 3), 1),
    *(workload for seed in SWEEP_SEEDS for workload in _sweep(seed)),
]

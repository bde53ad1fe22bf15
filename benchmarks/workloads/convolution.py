"""Single layers. Every implementation takes and gives NCHW, so each also pays for its change of layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.runners import in_torch, standard_peers
from benchmarks.workloads import SWEEP_SEEDS, Arrays, Peer, Runner, Workload, normal

_NCHW = {"x_layout": "nchw", "y_layout": "nchw"}
_WEIGHTS = ("w", "bias")


def _peers(op_type: str, order: list[str], **attributes: Any) -> dict[str, Peer]:
    def spell(inputs: Arrays) -> tuple[list[Any], Arrays, Arrays]:
        from onnx import helper

        feeds = {name: value[0] if isinstance(value, list) else value for name, value in inputs.items()}
        constants = {name: feeds.pop(name) for name in _WEIGHTS}
        names = [name for name in order if name in inputs]
        return [helper.make_node(op_type, names, ["y"], **attributes)], feeds, constants

    return standard_peers(spell)


def _weights(rng: np.random.Generator, outputs: int, *shape: int) -> Arrays:
    return {"w": normal(rng, *shape) / np.float32(np.prod(shape[1:]) ** 0.5), "bias": normal(rng, outputs)}


def _label(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def convolution(
    shape: tuple[int, ...], outputs: int, kernel: int, stride: int = 1, groups: int = 1, dilation: int = 1,
    group: Any = "other",
) -> Workload:  # fmt: skip
    def make_inputs(rng: np.random.Generator) -> Arrays:
        weights = _weights(rng, outputs, outputs, shape[1] // groups, kernel, kernel)
        return weights | {"x": [normal(rng, *shape)]}

    pads = [kernel // 2 * dilation] * 4
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": pads, "group": groups}
    name = f"NhwcConv2d {_label(shape)} to {outputs}, k{kernel} s{stride} g{groups} d{dilation}"
    peers = _peers("Conv", ["x", *_WEIGHTS], **window)
    return Workload(name, "NhwcConv2d", make_inputs, window | _NCHW, peers, group, constants=_WEIGHTS)


def transposed(shape: tuple[int, ...], outputs: int, kernel: int) -> Workload:
    def make_inputs(rng: np.random.Generator) -> Arrays:
        return _weights(rng, outputs, shape[1], outputs, kernel, kernel) | {"x": normal(rng, *shape)}

    window = {"strides": [2, 2], "pads": [kernel // 2 - 1] * 4}
    name = f"NhwcConvTranspose {_label(shape)} to {outputs}, k{kernel}"
    peers = _peers("ConvTranspose", ["x", *_WEIGHTS], **window)
    return Workload(name, "NhwcConvTranspose", make_inputs, window | _NCHW, peers, constants=_WEIGHTS)


def _torchvision(inputs: Arrays, _attributes: Mapping[str, Any], threads: int) -> Runner:
    from torchvision.ops import deform_conv2d

    def run(x: Any, offset: Any, w: Any, bias: Any, mask: Any = None) -> Any:
        return deform_conv2d(x, offset, w, bias, padding=(1, 1), mask=mask)

    return in_torch(
        run, [inputs[name] for name in ("x", "offset", *_WEIGHTS, "mask") if name in inputs], threads
    )


def deformable(
    shape: tuple[int, ...], outputs: int, offset_group: int = 1, modulated: bool = True
) -> Workload:
    def make_inputs(rng: np.random.Generator) -> Arrays:
        maps = (shape[0], 9 * offset_group, *shape[2:])
        mask = {"mask": rng.random(maps, np.float32)} if modulated else {}
        given = {"x": normal(rng, *shape), "offset": normal(rng, maps[0], 2 * maps[1], *maps[2:])}
        return _weights(rng, outputs, outputs, shape[1], 3, 3) | given | mask

    window = {"pads": [1] * 4, "offset_group": offset_group}
    name = f"NhwcDeformConv {_label(shape)} to {outputs}, {offset_group} offset groups"
    peers = _peers("DeformConv", ["x", "w", "offset", "bias", "mask"], **window) | {"torch": _torchvision}
    return Workload(
        name, "NhwcDeformConv", make_inputs, window | _NCHW, peers, "headline", 3, constants=_WEIGHTS
    )


def linear(rows: int, depth: int, outputs: int) -> Workload:
    def make_inputs(rng: np.random.Generator) -> Arrays:
        return _weights(rng, outputs, outputs, depth) | {"x": normal(rng, rows, depth)}

    name, peers = f"FusedLinear {rows}×{depth} to {outputs}", _peers("Gemm", ["x", *_WEIGHTS], transB=1)
    return Workload(name, "FusedLinear", make_inputs, {"transposed": True}, peers, constants=_WEIGHTS)


def _sweep(seed: int) -> Workload:
    rng = np.random.default_rng(seed)
    channels, outputs, height, width = np.exp(rng.uniform(2, [6, 6, 4.7, 4.7])).astype(int).tolist()
    kernel, stride, batch = (int(rng.choice(options)) for options in ([1, 3, 3, 5], [1, 1, 2], [1, 1, 3]))
    groups = channels if kernel > 1 and rng.random() < 0.3 else 1
    shape = (batch, channels, height, width)
    return convolution(shape, outputs if groups == 1 else channels, kernel, stride, groups, group="sweep")


WORKLOADS = [
    convolution((1, 256, 100, 136), 256, 3),
    convolution((1, 512, 20, 20), 512, 3),
    convolution((100, 256, 14, 14), 256, 3),
    convolution((1, 32, 160, 160), 32, 3),
    convolution((1, 64, 160, 160), 128, 3, stride=2),
    convolution((1, 256, 50, 50), 256, 3, dilation=2),
    convolution((1, 256, 56, 56), 256, 3, groups=32),
    convolution((1, 1024, 40, 40), 256, 1),
    convolution((1, 3, 640, 640), 16, 3, stride=2),
    convolution((1, 3, 480, 640), 64, 7, stride=2),
    convolution((1, 128, 76, 100), 128, 5, groups=128),
    transposed((100, 256, 14, 14), 256, 2),
    transposed((1, 256, 32, 32), 128, 4),
    deformable((1, 64, 128, 128), 64),
    deformable((1, 256, 50, 68), 256, modulated=False),
    deformable((1, 512, 19, 19), 512),
    deformable((2, 128, 45, 37), 72, offset_group=8),
    linear(1000, 12544, 1024),
    linear(300, 256, 1024),
    linear(1, 2048, 1000),
    *map(_sweep, SWEEP_SEEDS),
]

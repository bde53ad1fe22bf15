"""Abs-max quantization. The standard operators get a Cast, since ours keep levels in floats."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.runners import in_paddle, standard_peers
from benchmarks.workloads import SWEEP_SEEDS, Arrays, Runner, Workload, normal
from benchmarks.workloads.tensor import Shape, label, random_shape


def quantization(op: str, shape: Shape, axis: int = -1) -> Workload:
    quantizes = op == "AbsMaxQuantize"

    def make_inputs(rng: np.random.Generator) -> Arrays:
        x = normal(rng, *shape)
        scale = rng.uniform(2, 4, shape[axis] if axis >= 0 else 1).astype(np.float32)
        return {"x": x if quantizes else np.round(x * 20), "scale": scale}

    def spell(inputs: Arrays) -> tuple[list[Any], Arrays, Arrays]:
        from onnx import TensorProto, helper

        step = inputs["scale"].squeeze() / 127
        constants = {"step": np.asarray(step), "zero": np.zeros(step.shape, np.int8)}
        if quantizes:
            first = helper.make_node("QuantizeLinear", ["x", *constants], ["levels"], axis=axis)
            second = helper.make_node("Cast", ["levels"], ["y"], to=TensorProto.FLOAT)
        else:
            first = helper.make_node("Cast", ["x"], ["levels"], to=TensorProto.INT8)
            second = helper.make_node("DequantizeLinear", ["levels", *constants], ["y"], axis=axis)
        return [first, second], {"x": inputs["x"]}, constants

    def paddle(inputs: Arrays, _attributes: Any, threads: int) -> Runner:
        from paddle import _legacy_C_ops

        function = _legacy_C_ops.quantize_linear if quantizes else _legacy_C_ops.dequantize_linear
        tensors = [*inputs.values(), np.zeros_like(inputs["scale"])]
        return in_paddle(lambda *t: function(*t, "quant_axis", axis, "qmax", 127), tensors, threads)

    peers = standard_peers(spell) | ({"paddle": paddle} if axis <= 1 else {})
    name = f"{op} {label(shape)}, {f'axis {axis}' if axis >= 0 else 'per tensor'}"
    return Workload(name, op, make_inputs, {"quant_axis": axis}, peers)


def _sweep(op: str, seed: int) -> Workload:
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, int(rng.integers(2, 5)))
    return replace(quantization(op, shape, int(rng.integers(-1, len(shape)))), group="sweep")


def _beside_paddle(workload: Workload, target: float) -> Workload:
    peers = {"paddle": workload.peers["paddle"]}
    return replace(
        workload, name=workload.name + ", Paddle only", peers=peers, group="headline", target=target
    )


OPS = "AbsMaxQuantize", "AbsMaxDequantize"
CASES = [
    ((1, 256, 100, 168), -1),
    ((1, 256, 100, 168), 1),
    ((512, 256, 3, 3), 0),
    ((960, 1, 3, 3), 0),
    ((1024, 1000), 1),
    ((480, 640, 3), 2),
]

WORKLOADS = [
    _beside_paddle(quantization(OPS[0], *CASES[0]), 40),
    *(quantization(op, *case) for op in OPS for case in CASES),
    *(_sweep(op, seed) for op in OPS for seed in SWEEP_SEEDS),
]

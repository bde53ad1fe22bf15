"""What the operator benchmark runs. Each module here lists one family's `WORKLOADS`.

Every peer's process imports these modules, so they import nothing but NumPy at the top.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

import numpy as np

# The kernels were tuned on these shapes. Other seeds show how well that carries over.
SWEEP_SEEDS = range(30)

Arrays = dict[str, Any]
Runner = Callable[[], Any]
# Given the inputs, the attributes and a number of threads, prepares a call that returns the outputs.
Peer = Callable[[Arrays, Mapping[str, Any], int], Runner]


@dataclass(frozen=True)
class Workload:
    name: str
    op: str
    make_inputs: Callable[[np.random.Generator], Arrays]
    attributes: Mapping[str, Any]
    # By process: "onnxruntime", "openvino", "torch", "paddle" (3) or "paddle2".
    peers: Mapping[str, Peer]
    # "headline" shapes have a target; "other" ones are awkward on purpose; "sweep" ones are random.
    group: Literal["headline", "other", "sweep"] = "other"
    target: float | None = None
    outputs: list[str] = field(default_factory=lambda: ["y"])
    # The share of elements on which a peer must agree. 0 suits random operators.
    agreement: float = 0.999
    # Inputs that a model holds as initializers.
    constants: tuple[str, ...] = ()


def all_workloads() -> dict[str, Workload]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {workload.name: workload for module in modules for workload in module.WORKLOADS}


def normal(rng: np.random.Generator, *shape: int) -> Any:
    return rng.standard_normal(shape, dtype=np.float32)

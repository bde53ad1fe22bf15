"""The least and the greatest value that tensors take on the user's inputs."""

import copy
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnxruntime import GraphOptimizationLevel

from ortops.errors import OrtopsError, blaming
from ortops.graph.files import save_model
from ortops.inputs import Feeds
from ortops.quantization.preparation import open_session
from ortops.quantization.qdq import Ranges, activations_read

_PROBES = ("ReduceMin", "ReduceMax")


def calibrate(
    model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], samples: Iterable[Feeds], folder: Path
) -> Ranges:
    """The range of each tensor that `nodes` read or write. The model's weights are in `folder`."""
    owners = {name: node for node in reversed(nodes) for name in (node.output[0], *activations_read(node))}
    save_model(_probed(model, set(owners)), folder / "probed.onnx")
    session = open_session(folder / "probed.onnx", "the model", GraphOptimizationLevel.ORT_DISABLE_ALL)
    outputs = [f"{name}/{probe}" for name in owners for probe in _PROBES]
    lows, highs, count = np.full(len(owners), np.inf), np.full(len(owners), -np.inf), 0
    for count, feeds in enumerate(samples, 1):
        with blaming(f"the model failed on calibration input {count}"):
            found = session.run(outputs, feeds)
        lows = np.minimum(lows, [each.min(initial=np.inf) for each in found[::2]])
        highs = np.maximum(highs, [each.max(initial=-np.inf) for each in found[1::2]])
    if not count:
        raise OrtopsError("quantization needs at least one input to calibrate on")
    ranges = dict(zip(owners, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))
    for name in reversed(ranges):
        if not np.isfinite(ranges[name]).all():
            raise OrtopsError(
                f"node '{owners[name].name}': '{name}' is empty for all inputs, or not finite for some; "
                "calibrate on other inputs or exclude the node"
            )
    return ranges


def _probed(model: onnx.ModelProto, names: set[str]) -> onnx.ModelProto:
    """A copy that also gives the extremes of these tensors. They come early, so a tensor is soon freed."""
    probed = copy.deepcopy(model)
    graph = probed.graph
    del graph.node[:]

    def probe(values: Iterable[str]) -> None:
        for name in filter(names.__contains__, values):
            graph.node.extend(helper.make_node(kind, [name], [f"{name}/{kind}"]) for kind in _PROBES)
            graph.output.extend(helper.make_empty_tensor_value_info(f"{name}/{kind}") for kind in _PROBES)

    probe([value.name for value in graph.input] + [tensor.name for tensor in graph.initializer])
    for node in model.graph.node:
        graph.node.append(node)
        probe(node.output)
    return probed

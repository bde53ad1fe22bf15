"""The ranges that tensors need on the user's inputs, and the means of their channels."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from ortops.errors import OrtopsError, blaming
from ortops.graph.editing import Editor
from ortops.graph.files import PathLike, save_model
from ortops.graph.values import Value
from ortops.inputs import Feeds
from ortops.quantization.layers import activation_floor
from ortops.quantization.qdq import Statistics, activations_read
from ortops.runtime.opening import open_session
from ortops.runtime.session import CPU


def calibrate(
    model: onnx.ModelProto,
    folder: Path,
    nodes: Sequence[ir.Node],
    samples: Iterable[Feeds],
    libraries: Sequence[PathLike],
) -> Statistics:
    """Measures each tensor that `nodes` read or write. The model's weights are in `folder`."""
    owners = {
        str(value.name): node
        for node in reversed(nodes)
        for value in (node.outputs[0], *activations_read(node))
    }
    probed = copy.deepcopy(model)
    layers = {str(node.name): str(activations_read(node)[0].name) for node in nodes if node.op_type == "Conv"}
    averaged = list(dict.fromkeys(layers.values()))
    extremes = _add_probes(probed, list(owners), ("ReduceMin", "ReduceMax"))
    outputs = extremes + _add_probes(probed, averaged, ("GlobalAveragePool",))
    sums: dict[str, np.ndarray] = {}
    rows = Counter[str]()
    save_model(probed, path := folder / "probed.onnx")
    session = open_session(path, "the model", provider=CPU, libraries=libraries, node_by_node=True)
    lows, highs, count = np.full(len(owners), np.inf), np.full(len(owners), -np.inf), 0
    for count, feeds in enumerate(samples, 1):
        with blaming(f"the model failed on calibration input {count}"):
            found = session.run(outputs, feeds)
        for name, means in zip(averaged, found[len(extremes) :], strict=True):
            sums[name] = means.sum(0, np.float64).ravel() + sums.get(name, 0)
            rows[name] += len(means)
        found = found[: len(extremes)]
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
    for value in (node.outputs[0] for node in nodes):
        if (floor := activation_floor(value)) is not None:  # Levels under it would be wasted.
            low, high = ranges[str(value.name)]
            ranges[str(value.name)] = max(low, floor), high
    return Statistics(ranges, {layer: sums[name] / rows[name] for layer, name in layers.items()})


def _add_probes(model: onnx.ModelProto, names: list[str], kinds: Sequence[str]) -> list[str]:
    """Gives the outputs that hold the result of each kind of operator for each tensor."""
    editor, outputs = Editor(model), list[str]()
    values = ir.convenience.create_value_mapping(editor.graph, include_subgraphs=False)
    for value in map(values.__getitem__, names):
        probes: list[Value] = []
        # At its producer, so that they run next and the tensor is soon freed.
        with editor.at(value.producer() or editor.graph[0], probes) as g:
            probes += [g.op(kind, value) for kind in kinds]
        outputs += [probe.name for probe in probes]
    editor.write_back()
    return outputs

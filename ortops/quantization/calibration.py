"""The least and the greatest value that tensors take on the user's inputs."""

import copy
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
from ortops.quantization.qdq import Ranges, activations_read
from ortops.runtime.opening import open_session
from ortops.runtime.session import CPU


def calibrate(
    model: onnx.ModelProto,
    path: Path,
    nodes: Sequence[ir.Node],
    samples: Iterable[Feeds],
    libraries: Sequence[PathLike],
) -> Ranges:
    """The range of each tensor that `nodes` read or write. The model's weights are beside `path`."""
    owners = {
        str(value.name): node
        for node in reversed(nodes)
        for value in (node.outputs[0], *activations_read(node))
    }
    probed = copy.deepcopy(model)
    outputs = _add_probes(probed, list(owners))
    save_model(probed, path := path.with_name("probed.onnx"))
    session = open_session(path, "the model", provider=CPU, libraries=libraries, node_by_node=True)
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


def _add_probes(model: onnx.ModelProto, names: list[str]) -> list[str]:
    """Gives the outputs that hold each tensor's least and greatest value."""
    editor, outputs = Editor(model), list[str]()
    values = ir.convenience.create_value_mapping(editor.graph, include_subgraphs=False)
    for value in map(values.__getitem__, names):
        probes: list[Value] = []
        # At its producer, so that they run next and the tensor is soon freed.
        with editor.at(value.producer() or editor.graph[0], probes) as g:
            probes += [g.op(kind, value) for kind in ("ReduceMin", "ReduceMax")]
        outputs += [probe.name for probe in probes]
    editor.write_back()
    return outputs

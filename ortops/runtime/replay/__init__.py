"""Replaying CUDA graphs for the input shapes that a session keeps meeting.

The session itself stays a plain one. It runs every other input, and takes over whenever a replay fails.
"""

import logging
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import OrtValue

from ortops.graph.protos import sort_nodes
from ortops.runtime.card import TURNS, Card
from ortops.runtime.replay.captured import THREAD_NAME, CapturedGraph, Signature
from ortops.runtime.replay.splitting import replayable_values, required_inputs, split
from ortops.runtime.source import Source, runtime_release

Opener = Callable[[bytes, bool], onnxruntime.InferenceSession]
"""Makes a session like the owner's for a model, and with True one that captures a graph."""

# Earlier releases record the addresses of host memory that they then free, as in Concat and GatherND.
FIRST_RELEASE = (1, 32)
RUNS_BEFORE_CAPTURE = 3
MOST_GRAPHS = 4
# A capture costs what hundreds of replays save, so only a graph that has been idle this long gives way.
IDLE_RUNS = 1000
_ON_CARDS = ("cupy", "jax", "numba.cuda", "pycuda", "tensorflow", "tensorrt")
_LEAST_RESULTS, _MOST_BYTES = 16, 2**30


class Replay:
    refusal: str | None
    """Why the session does not replay, or no longer does."""
    count: int
    """How many runs were replays."""

    def __init__(self, given: str | bytes, card: Card, open_part: Opener, insists: bool) -> None:
        """With `insists` it captures even where that could disturb another library."""
        self._insists = insists
        self._card, self._open, self.count = card, open_part, 0
        self._lock = threading.Lock()
        self._graphs: dict[Signature, CapturedGraph] = {}
        self._last_used: dict[Signature, int] = {}
        self._seen, self._runs = Counter[Signature](), 0
        source = Source(given)
        self._inputs = sorted(value.name for value in required_inputs(source.outline.model.graph))
        self.refusal = _objection(source)
        # A copy, since the file may have changed by the time of a capture.
        self._model = b"" if self.refusal else source.whole()

    def run(
        self, names: Sequence[str], feeds: Mapping[str, Any], on_card: bool, plainly: Callable[[], list[Any]]
    ) -> list[Any]:
        if self.refusal or (signature := self._signature(feeds)) is None:
            return plainly()
        with self._lock:
            self._runs += 1
            if graph := self._graphs.get(signature):
                self._last_used[signature] = self._runs
        if graph is None:
            results = plainly()
            if self._is_due(signature) and (self._insists or not _may_disturb_others()):
                self._capture(signature, feeds)
            return results
        try:
            with TURNS.work():
                results = graph.run(names, feeds, on_card)
        except Exception as error:
            failure = str(error)
        else:
            with self._lock:
                self.count += 1
            return results
        results = plainly()  # If the input is at fault, this raises, and the graph stays.
        with TURNS.work():
            self._stop(failure)
        return results

    def _signature(self, feeds: Mapping[str, Any]) -> Signature | None:
        """None unless the feeds are exactly the required inputs, as tensors of numbers that are not empty."""
        if feeds.keys() != set(self._inputs):
            return None
        described = []
        for name in self._inputs:
            tensor = feeds[name]
            if (
                isinstance(tensor, np.ndarray)
                and tensor.dtype.char in "?bhilqBHILQefd"
                and tensor.dtype.isnative
            ):
                described.append((name, onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape))
            elif isinstance(tensor, OrtValue) and tensor.is_tensor():
                described.append((name, tensor.element_type(), tuple(tensor.shape())))
            else:
                return None
        return None if any(0 in shape for _, _, shape in described) else tuple(described)

    def _is_due(self, signature: Signature) -> bool:
        with self._lock:
            if len(self._seen) > IDLE_RUNS:
                self._seen.clear()
            self._seen[signature] += 1
            return self._seen[signature] >= RUNS_BEFORE_CAPTURE and self._has_room()

    def _has_room(self) -> bool:
        return len(self._graphs) < MOST_GRAPHS or self._runs - min(self._last_used.values()) >= IDLE_RUNS

    def _capture(self, signature: Signature, feeds: Mapping[str, Any]) -> None:
        with TURNS.capture():
            with self._lock:
                if self.refusal or signature in self._graphs or not self._has_room():
                    return
                if len(self._graphs) == MOST_GRAPHS:
                    idlest = min(self._last_used, key=self._last_used.__getitem__)
                    del self._graphs[idlest], self._last_used[idlest]
            try:
                head = partial(self._open, self._head_for(signature), True)
                graph = CapturedGraph(head, self._tail, self._card, signature, feeds)
            except Exception as error:
                return self._stop(str(error))
            with self._lock:
                self._graphs[signature], self._last_used[signature] = graph, self._runs
                del self._seen[signature]

    @cached_property
    def _tail(self) -> onnxruntime.InferenceSession | None:
        tail = split(self._with_shapes(None)).tail
        return self._open(tail.SerializeToString(), False) if tail else None

    def _head_for(self, signature: Signature) -> bytes:
        """With fixed sizes, ONNX Runtime folds the nodes that it would otherwise run on the host."""
        return split(self._with_shapes(signature)).head.SerializeToString()

    def _with_shapes(self, signature: Signature | None) -> onnx.ModelProto:
        from ortops.optimizer.input_shapes import computed_sizes
        from ortops.optimizer.pipeline import apply_rewrites
        from ortops.shapes import write_shapes

        model = onnx.ModelProto.FromString(self._model)
        shapes = {name: shape for name, _, shape in signature or ()}
        for value in required_inputs(model.graph):
            tensor = value.type.tensor_type
            if signature:
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(tensor.elem_type, shapes[value.name]))
            for dim in tensor.shape.dim:
                dim.ClearField("dim_param")  # Sizes of one name may differ in a run.
        write_shapes(model)
        if signature:
            apply_rewrites(model, [computed_sizes])
        return model

    def _stop(self, reason: str) -> None:
        logging.getLogger("ortops").info("CUDA graphs are not replayed: %s", reason)
        with self._lock:
            self.refusal, self._model = self.refusal or reason, b""
            self._graphs.clear()
            self._last_used.clear()
            vars(self).pop("_tail", None)


def _may_disturb_others() -> bool:
    """Another library does not wait its turn, so its work on the card in another thread would fail."""
    torch_cuda = sys.modules.get("torch.cuda")
    uses_the_card = (torch_cuda and torch_cuda.is_initialized()) or not sys.modules.keys().isdisjoint(
        _ON_CARDS
    )
    return uses_the_card and sum(not each.name.startswith(THREAD_NAME) for each in threading.enumerate()) > 1


def _objection(source: Source) -> str | None:
    if runtime_release() < FIRST_RELEASE:
        return "it needs ONNX Runtime {}.{} or later".format(*FIRST_RELEASE)
    sort_nodes(source.outline.model)
    if len(replayable_values(source.outline.model.graph)) < _LEAST_RESULTS:
        return "too few nodes come before the first that needs the host"
    return "the weights exceed 1 GiB" if source.size > _MOST_BYTES else None

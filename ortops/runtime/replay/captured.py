"""One CUDA graph, for one set of input shapes, in a session and a thread of its own.

A graph holds raw addresses. ONNX Runtime frees some of them when the same session meets larger inputs, and
frees a graph only with its session, so no two shapes share one. It also keeps each graph for the thread that
captured it, so that thread does all the replays.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime

from ortops.errors import OrtopsError
from ortops.runtime.card import Card, download

Signature = tuple[tuple[str, int, tuple[int, ...]], ...]
"""The name, element type and shape of each input."""

THREAD_NAME = "ortops-replay"
# A value that the capture has frozen shows only on a new input, and programs often warm up on one input.
_CHECKED_REPLAYS = frozenset([1, 2, 3, *(4**power for power in range(1, 16))])
_TOLERANCE = 1e-3


class CapturedGraph:
    def __init__(
        self,
        open_head: Callable[[], onnxruntime.InferenceSession],
        tail: onnxruntime.InferenceSession | None,
        card: Card,
        signature: Signature,
        feeds: Mapping[str, Any],
    ) -> None:
        self._tail, self._card, self._replays = tail, card, 0
        self._tail_inputs = [value.name for value in tail.get_inputs()] if tail else []
        self._without_graph = onnxruntime.RunOptions()
        self._without_graph.add_run_config_entry("gpu_graph_id", "-1")
        self._thread = ThreadPoolExecutor(1, THREAD_NAME)
        self._thread.submit(self._capture, open_head, signature, feeds).result()

    def run(self, names: Sequence[str], feeds: Mapping[str, Any], on_card: bool) -> list[Any]:
        return self._thread.submit(self._replay, names, feeds, on_card).result()

    def _capture(
        self,
        open_head: Callable[[], onnxruntime.InferenceSession],
        signature: Signature,
        feeds: Mapping[str, Any],
    ) -> None:
        self._head = head = open_head()
        self._buffers = {name: self._card.empty(shape, dtype) for name, dtype, shape in signature}
        self._upload(feeds)
        self._outputs = [value.name for value in head.get_outputs()]
        inputs = {value.name: self._buffers[value.name] for value in head.get_inputs()}
        self._binding = self._card.bind(head, inputs, self._outputs)
        head.run_with_iobinding(self._binding, self._without_graph)
        results = map(self._card.copy, self._binding.get_outputs())
        self._buffers |= zip(self._outputs, results, strict=True)
        for name in self._outputs:
            self._binding.bind_ortvalue_output(name, self._buffers[name])
        head.run_with_iobinding(self._binding)  # ONNX Runtime repeats this run until it has captured it.

    def _replay(self, names: Sequence[str], feeds: Mapping[str, Any], on_card: bool) -> list[Any]:
        self._upload(feeds)
        self._head.run_with_iobinding(self._binding)
        self._replays += 1
        if self._replays in _CHECKED_REPLAYS:
            self._check()
        late: dict[str, Any] = {}
        if self._tail and (wanted := [name for name in names if name not in self._buffers]):
            given = {name: self._buffers[name] for name in self._tail_inputs}
            results = self._card.run(self._tail, given, wanted) if on_card else self._tail.run(wanted, given)
            late = dict(zip(wanted, results, strict=True))
        take = self._card.copy if on_card else download
        return [late[name] if name in late else take(self._buffers[name]) for name in names]

    def _upload(self, feeds: Mapping[str, Any]) -> None:
        for name, tensor in feeds.items():
            self._buffers[name].update_inplace(tensor)

    def _check(self) -> None:
        """Holds the replay that has just ended to a plain run of the same session."""
        replayed = [download(self._buffers[name]) for name in self._outputs]
        self._head.run_with_iobinding(self._binding, self._without_graph)
        for name, got in zip(self._outputs, replayed, strict=True):
            tolerance = _TOLERANCE if got.dtype.kind == "f" else 0
            if not np.allclose(got, download(self._buffers[name]), tolerance, tolerance, equal_nan=True):
                raise OrtopsError(f"a replay gave other values for {name!r} than a plain run")

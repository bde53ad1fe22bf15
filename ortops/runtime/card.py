"""Tensors on a GPU: taking them from other libraries through DLPack, and running a session on them."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime import OrtValue

from ortops.errors import OrtopsError, blaming

_DLPACK_CUDA = 2


def is_on_a_card(tensor: Any) -> bool:
    """Not an `OrtValue`, for which `run` gives NumPy arrays as it does in ONNX Runtime."""
    is_foreign = hasattr(tensor, "__dlpack_device__") and not isinstance(tensor, np.ndarray | OrtValue)
    return is_foreign and tensor.__dlpack_device__()[0] == _DLPACK_CUDA


@dataclass(frozen=True)
class Card:
    index: int
    kind: str = "cuda"

    def borrow(self, name: str, tensor: Any) -> OrtValue:
        """Another library's tensor, without a copy."""
        if (index := tensor.__dlpack_device__()[1]) != self.index:
            raise OrtopsError(f"the input {name!r} is on GPU {index}, and the session on GPU {self.index}")
        if not hasattr(OrtValue, "from_dlpack"):
            raise OrtopsError("this onnxruntime takes no tensors through DLPack; upgrade it")
        with blaming(f"cannot take the input {name!r}"):
            return OrtValue.from_dlpack(tensor)

    def empty(self, shape: Sequence[int], element_type: int) -> OrtValue:
        """It lies outside every session's arena, which a replayed graph overwrites as it likes."""
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, self.kind, self.index)

    def copy(self, value: OrtValue) -> OrtValue:
        copy = self.empty(value.shape(), value.element_type())
        copy.update_inplace(value)
        return copy

    def bind(
        self, session: onnxruntime.InferenceSession, feeds: Mapping[str, Any], outputs: Sequence[str]
    ) -> onnxruntime.IOBinding:
        """A run with this binding leaves new outputs on the card."""
        binding = session.io_binding()
        for name, tensor in feeds.items():
            if isinstance(tensor, OrtValue):
                binding.bind_ortvalue_input(name, tensor)
            else:
                binding.bind_cpu_input(name, np.asarray(tensor, order="C"))
        for name in outputs:
            binding.bind_output(name, self.kind, self.index)
        return binding

    def run(
        self,
        session: onnxruntime.InferenceSession,
        feeds: Mapping[str, Any],
        outputs: Sequence[str],
        options: onnxruntime.RunOptions | None = None,
    ) -> list[OrtValue]:
        binding = self.bind(session, feeds, outputs)
        onnxruntime.InferenceSession.run_with_iobinding(session, binding, options)
        results = dict(zip(dict.fromkeys(outputs), binding.get_outputs(), strict=True))
        return [results[name] for name in outputs]


def download(value: OrtValue) -> np.ndarray:
    return np.require(value.numpy(), requirements="O")


class Turns:
    """While ONNX Runtime captures a graph, CUDA refuses allocations and waits in every other thread."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._working, self._capturing = 0, False

    @contextmanager
    def work(self) -> Iterator[None]:
        """Any number of threads may work at once. None may ask for a second turn meanwhile."""
        with self._changed:
            self._changed.wait_for(lambda: not self._capturing)
            self._working += 1
        try:
            yield
        finally:
            with self._changed:
                self._working -= 1
                self._changed.notify_all()

    @contextmanager
    def capture(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._capturing)
            self._capturing = True
            try:
                self._changed.wait_for(lambda: not self._working)
                yield
            finally:
                self._capturing = False
                self._changed.notify_all()


TURNS = Turns()

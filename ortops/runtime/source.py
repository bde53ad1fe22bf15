"""The model that a session was given: read without its weights, and handed on with them once rewritten."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnxruntime

from ortops.errors import OrtopsError
from ortops.graph.files import is_ort_format
from ortops.graph.outline import Outline
from ortops.graph.skeleton import LEFT_OUT, Pieces, mapped, read_skeleton, with_weights
from ortops.graph.weights import find_weights, resolve_weight_links, weight_files

WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_FIRST_RELEASE_WITH_FOLDER = (1, 21)
# Up to this size, external weights are copied into a rewritten model, which spares the caller's options.
_MOST_BYTES_COPIED = 2**30
_FOLDER_IN_USE = threading.Lock()
_OPEN_FILES = Path("/proc/self/fd")


class Source:
    def __init__(self, given: str | bytes) -> None:
        self.path = Path(given) if isinstance(given, str) else None
        try:
            self._content = mapped(Path(given)) if isinstance(given, str) else given
            # Only ONNX Runtime reads its own format.
            model = onnx.ModelProto() if is_ort_format(self._content[:8]) else read_skeleton(self._content)
        except (OSError, ValueError) as error:
            raise OrtopsError(f"cannot read {self.path or 'the bytes'} as an ONNX model: {error}") from error
        self.outline = Outline(model)

    @property
    def size(self) -> int:
        return len(self._content) + self._external_size()

    def whole(self) -> bytes:
        """The outline's model as it is now, with all its weights."""
        return b"".join(with_weights(self.outline.model, self._content, self.path))

    def _external_size(self) -> int:
        locations = weight_files(self.outline.model) - {LEFT_OUT}
        files = {find_weights(self.path, each) for each in locations} if self.path else set()
        return sum(file.stat().st_size for file in files)

    @contextmanager
    def serialized(self, options: onnxruntime.SessionOptions) -> Iterator[str | bytes]:
        """The outline's model as it is now, whole, for a session with these options that starts meanwhile."""
        model, path = self.outline.model, self.path
        if path is None or self._external_size() <= _MOST_BYTES_COPIED:
            with _in_memory(with_weights(model, self._content, path)) as given:
                yield given
            return
        if runtime_release() < _FIRST_RELEASE_WITH_FOLDER:
            raise OrtopsError(
                "before 1.21, ONNX Runtime cannot find the external weights of a model in memory"
            )
        whole = onnx.ModelProto.FromString(b"".join(with_weights(model, self._content)))
        folder = str(resolve_weight_links(whole, path))
        with _FOLDER_IN_USE:  # Sessions in other threads may share the options.
            if config_entry(options, WEIGHTS_FOLDER) != folder:
                options.add_session_config_entry(WEIGHTS_FOLDER, folder)
            yield whole.SerializeToString()


@contextmanager
def _in_memory(pieces: Pieces) -> Iterator[str | bytes]:
    """A file without a name, where the system has those: ONNX Runtime would copy bytes once more."""
    if not (hasattr(os, "memfd_create") and _OPEN_FILES.is_dir()):
        yield b"".join(pieces)
        return
    with os.fdopen(os.memfd_create("ortops-model"), "wb") as file:
        file.writelines(pieces)
        file.flush()
        yield str(_OPEN_FILES / str(file.fileno()))


def runtime_release() -> tuple[int, ...]:
    return tuple(map(int, onnxruntime.__version__.split(".")[:2]))


def config_entry(options: onnxruntime.SessionOptions, key: str) -> str | None:
    try:
        return options.get_session_config_entry(key)
    except RuntimeError:
        return None

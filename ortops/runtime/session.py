"""An ONNX Runtime session that has our operators, and rewrites its model to use them."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from ortops import ops
from ortops.errors import OrtopsError, blaming
from ortops.graph.files import PathLike
from ortops.graph.outline import EXTENSION_DOMAINS, Outline, listed
from ortops.optimizer.clues import may_gain
from ortops.optimizer.options import Target
from ortops.optimizer.record import is_optimized_for
from ortops.runtime import cuda
from ortops.runtime.library import get_library_path
from ortops.runtime.source import Source, config_entry

CPU = "CPUExecutionProvider"

_TARGETS: dict[str, Target] = {CPU: "cpu", cuda.PROVIDER: "cuda"}
# What ONNX Runtime writes for every custom domain when it saves an optimized model.
_ANY_VERSION = 1000

Providers = Sequence[str | tuple[str, dict[str, Any]]]
Start = Callable[[str | bytes], None]


class InferenceSession(onnxruntime.InferenceSession):
    """`onnxruntime.InferenceSession` with the library registered. It also takes a `ModelProto`.

    It optimizes the model for its device, in memory, unless `optimize` is False or the options ask for less
    than ONNX Runtime's highest optimization level. `libraries` are files with other people's operators.
    onnxruntime-extensions is registered as well if the model imports its domain. Without `providers`
    it runs on CUDA if that is usable. Asking for CUDA when it is not raises an `OrtopsError` with the reason.
    """

    rewrites: Counter[str]
    """How often each rewrite was applied as the model was loaded."""

    def __init__(
        self,
        model: PathLike | bytes | onnx.ModelProto,
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[str, Any]] | None = None,
        *,
        optimize: bool = True,
        libraries: Sequence[PathLike] = (),
        **kwargs: Any,
    ) -> None:
        given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        self._original = given if isinstance(given, bytes) else os.fspath(given)
        self._options = options = sess_options or onnxruntime.SessionOptions()
        self._optimizes = (
            optimize and options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        )
        source = Source(self._original)
        _check_nodes(source.outline)
        options.register_custom_ops_library(get_library_path())
        if any(opset.domain in EXTENSION_DOMAINS for opset in source.outline.model.opset_import):
            libraries = [*libraries, _extensions_library()]
        for library in libraries:
            _register(options, library)
        providers = providers or _default_providers(options)
        device_id = _cuda_device(providers or [], provider_options)
        if device_id is not None:
            if problem := cuda.problem(device_id):
                raise OrtopsError(f"CUDA is not usable: {problem}")
            kwargs.setdefault("enable_fallback", False)
        initialize = super().__init__
        self._load(
            source, providers, lambda given: initialize(given, options, providers, provider_options, **kwargs)
        )
        if device_id is not None and cuda.PROVIDER not in self.get_providers():
            raise OrtopsError("CUDA is not usable: onnxruntime refused these settings; its log says why")

    def set_providers(self, providers: Providers | None = None, provider_options: Any = None) -> None:
        """Loads the model again, optimized for the new device."""
        reset = super().set_providers

        def start(given: str | bytes) -> None:
            self._point_at(given)
            reset(providers, provider_options)

        self._load(Source(self._original), providers or [CPU], start)

    def _load(self, source: Source, providers: Providers | None, start: Start) -> None:
        """Whatever goes wrong with a rewritten model, the original gets its chance."""
        first = providers[0] if providers else ""
        # Other providers have no kernels for our nodes, which would cut their graphs into pieces.
        target = _TARGETS.get(first if isinstance(first, str) else first[0]) if self._optimizes else None
        self.rewrites = Counter()
        try:
            if not (target and self._load_rewritten(source, target, start)):
                start(self._original)
        except Exception as error:
            # Without a target, another library's nodes are translated only if nothing else can run them.
            source = Source(self._original)
            if not (source.outline.unknown and self._rewrite_and_start(source, None, start)):
                _explain_failure(source.outline, error)
                raise
        self._point_at(self._original)  # ONNX Runtime would go back to the rewritten model, which is gone.

    def _load_rewritten(self, source: Source, target: Target, start: Start) -> bool:
        if is_optimized_for(source.outline.model, target):
            return False
        try:
            return may_gain(source.outline, target) and self._rewrite_and_start(source, target, start)
        except Exception:
            logging.getLogger("ortops").info("the model runs as it is written", exc_info=True)
            return False

    def _rewrite_and_start(self, source: Source, target: Target | None, start: Start) -> bool:
        from ortops.optimizer.in_session import rewrite_for_session

        if counts := rewrite_for_session(source.outline.model, target):
            with source.serialized(self._options) as content:
                start(content)
            self.rewrites = counts
        return bool(counts)

    def _point_at(self, given: str | bytes) -> None:
        self._model_path: str | None = given if isinstance(given, str) else None
        self._model_bytes: bytes | None = None if isinstance(given, str) else given


def _default_providers(options: onnxruntime.SessionOptions) -> Providers | None:
    if hasattr(options, "has_providers") and options.has_providers():
        return None
    if cuda.problem():
        return [CPU]
    # TF32, the provider's default for convolutions and products, keeps only 10 bits and so moves boxes.
    return [(cuda.PROVIDER, {"use_tf32": 0}), CPU]


def _cuda_device(providers: Providers, provider_options: Sequence[dict[str, Any]] | None) -> int | None:
    """The GPU that `providers` ask for, if any."""
    for provider, settings in zip_longest(providers, provider_options or []):
        name, settings = provider if isinstance(provider, tuple) else (provider, settings or {})
        if name == cuda.PROVIDER:
            return int(settings.get("device_id", 0))
    return None


def _check_nodes(outline: Outline) -> None:
    """Refuses what the library has no way to see: a newer domain version, and misspelt attributes."""
    for opset in outline.model.opset_import:
        if opset.domain == ops.DOMAIN and opset.version > ops.VERSION and opset.version != _ANY_VERSION:
            raise OrtopsError(f"the model needs {ops.DOMAIN} version {opset.version}; upgrade ortops")
    for node in outline.ours:
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            try:
                ops.parse(node)
            except OrtopsError as error:
                raise OrtopsError(f"node '{node.name or node.output[0]}': {error}") from None


def _explain_failure(outline: Outline, error: Exception) -> None:
    """Raises our own error for a wrong type or shape: ONNX Runtime's does not say what it expected."""
    from ortops.shapes import write_shapes

    write_shapes(outline.model)
    if any(kind.rpartition(".")[2] in str(error) for kind in outline.unknown):
        raise OrtopsError(
            f"the model has operators of another library: {listed(outline.unknown)}. Give that library with "
            f"--library, or with libraries=[...] in Python. ONNX Runtime said: {error}"
        ) from error


def _register(options: onnxruntime.SessionOptions, library: PathLike) -> None:
    path = Path(library).resolve()
    # The options remember it, since registering a library twice would fail the session.
    marker = f"ortops.registered.{hashlib.sha256(bytes(path)).hexdigest()}"
    if config_entry(options, marker) is None:
        with blaming(f"cannot load the library {library}"):
            options.register_custom_ops_library(str(path))
        options.add_session_config_entry(marker, "1")


def _extensions_library() -> str:
    # Importing the package to ask for this path would load torch and transformers, where installed.
    package: Any = find_spec("onnxruntime_extensions")
    library: Any = PathFinder.find_spec("_extensions_pydll", package.submodule_search_locations)
    return library.origin

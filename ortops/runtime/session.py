"""An ONNX Runtime session that has our operators, and rewrites its model to use them."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from ortops import ops
from ortops.errors import OrtopsError, blaming
from ortops.graph.files import PathLike, load_model, parse_model
from ortops.graph.outline import EXTENSION_DOMAINS, Outline, listed
from ortops.optimizer.clues import may_gain
from ortops.optimizer.options import Precision, Target, check_precision
from ortops.optimizer.precision import allows_tf32
from ortops.optimizer.record import is_optimized_for
from ortops.runtime import cuda
from ortops.runtime.card import TURNS, Card, is_on_a_card
from ortops.runtime.cuda import ProviderOptions, Providers, Settings
from ortops.runtime.layout import start_on_cuda
from ortops.runtime.library import get_library_path
from ortops.runtime.replay import Replay
from ortops.runtime.source import Source, config_entry

CPU = "CPUExecutionProvider"

_TARGETS: dict[str, Target] = {CPU: "cpu", cuda.PROVIDER: "cuda"}
# What ONNX Runtime writes for every custom domain when it saves an optimized model.
_ANY_VERSION = 1000
_MANAGED = frozenset(["enable_cuda_graph", "user_compute_stream", "gpu_external_alloc", "gpu_mem_limit"])

Start = Callable[[str | bytes], None]


class InferenceSession(onnxruntime.InferenceSession):
    """`onnxruntime.InferenceSession` with the library registered. It also takes a `ModelProto`.

    onnxruntime-extensions is registered as well if the model imports its domain. Without `providers`
    it runs on CUDA if that is usable. Asking for CUDA when it is not raises an `OrtopsError` with the reason.

    Args:
        optimize: Rewrites the model for its device, in memory, unless the options ask for less than
            ONNX Runtime's highest optimization level.
        precision: `tf32` allows TF32 on CUDA, and `float16` converts the model as `ortops.optimize` does.
            By default the model runs in the precision for which it was written.
        cuda_graph: Replays CUDA graphs for the input shapes that recur. By default it does if it
            optimizes, but captures none while another library may be using the card in another thread.
        libraries: Files with other people's operators.
    """

    rewrites: Counter[str]
    """How often each rewrite was applied as the model was loaded."""
    replay: Replay | None
    """The CUDA graphs of a session that may use them."""

    def __init__(
        self,
        model: PathLike | bytes | onnx.ModelProto,
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions = None,
        *,
        optimize: bool = True,
        precision: Precision | None = None,
        cuda_graph: bool | None = None,
        libraries: Sequence[PathLike] = (),
        **kwargs: Any,
    ) -> None:
        given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        self._original = given if isinstance(given, bytes) else os.fspath(given)
        self._options = options = sess_options or onnxruntime.SessionOptions()
        is_highest = options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        # A file that ONNX Runtime saves must not come to need our library unasked.
        self._optimizes = optimize and is_highest and not options.optimized_model_filepath
        self._cuda_graph = cuda_graph
        source = Source(self._original)
        if precision is None:
            precision = "tf32" if allows_tf32(source.outline.model) else "float32"
        check_precision(precision)
        self._precision = precision
        _check_nodes(source.outline)
        options.register_custom_ops_library(get_library_path())
        if any(opset.domain in EXTENSION_DOMAINS for opset in source.outline.model.opset_import):
            libraries = [*libraries, _extensions_library()]
        for library in libraries:
            _register(options, library)
        settings = self._choose(providers or _default_providers(options), provider_options)
        if self._card:
            kwargs.setdefault("enable_fallback", False)
        self._arguments, initialize = kwargs, super().__init__
        self._load(source, settings, lambda given: initialize(given, options, settings or None, **kwargs))
        if self._card and cuda.PROVIDER not in self.get_providers():
            raise OrtopsError("CUDA is not usable: onnxruntime refused these settings; its log says why")

    def set_providers(self, providers: Providers | None = None, provider_options: Any = None) -> None:
        """Loads the model again, optimized for the new device."""
        reset, settings = super().set_providers, self._choose(providers or [CPU], provider_options)

        def start(given: str | bytes) -> None:
            self._point_at(given)
            reset(settings)

        self._load(Source(self._original), settings, start)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: onnxruntime.RunOptions | None = None,
    ) -> list[Any]:
        """On CUDA, an input may be any tensor on the card that supports DLPack.

        The results then stay on the card, as `OrtValue`s, which support DLPack too.
        """
        card, run = self._card, super().run
        if card is None:
            return run(output_names, input_feed, run_options)
        names, feeds = output_names or [value.name for value in self.get_outputs()], dict(input_feed)
        if foreign := [name for name, tensor in feeds.items() if is_on_a_card(tensor)]:
            with TURNS.work():
                feeds |= {name: card.borrow(name, feeds[name]) for name in foreign}
                self.io_binding().synchronize_inputs()  # Their owner may still be computing them.

        def plainly() -> list[Any]:
            with TURNS.work():
                return (
                    card.run(self, feeds, names, run_options) if foreign else run(names, feeds, run_options)
                )

        if self.replay and run_options is None:
            return self.replay.run(names, feeds, bool(foreign), plainly)
        return plainly()

    def run_with_iobinding(self, iobinding: onnxruntime.IOBinding, run_options: Any = None) -> None:
        with self._turn():
            super().run_with_iobinding(iobinding, run_options)

    def run_with_ort_values(self, *arguments: Any, **keywords: Any) -> Any:
        with self._turn():
            return super().run_with_ort_values(*arguments, **keywords)

    def _turn(self) -> AbstractContextManager[None]:
        return TURNS.work() if self._card else nullcontext()

    def _choose(self, providers: Providers, provider_options: ProviderOptions) -> Settings:
        """Notes the GPU that `providers` ask for, if any."""
        settings = cuda.with_settings(providers, provider_options, self._precision == "tf32")
        card = (
            Card(int(dict(settings)[cuda.PROVIDER].get("device_id", 0)))
            if cuda.PROVIDER in dict(settings)
            else None
        )
        if card and (problem := cuda.problem(card.index)):
            raise OrtopsError(f"CUDA is not usable: {problem}")
        self._card = card
        return settings

    def _start(self, start: Start, settings: Settings, given: str | bytes) -> None:
        """Takes the model after any rewrites."""
        counts = Counter[str]()
        if self._precision == "float16":
            given, counts = _in_float16(given, on_the_cpu=bool(settings) and settings[0][0] == CPU)
        with self._turn():
            if self._card and self._optimizes:
                start_on_cuda(start, given, self._options)
            else:
                start(given)
        self.rewrites = counts
        replays = self._optimizes if self._cuda_graph is None else self._cuda_graph
        if self._card and replays and _leave_graphs_to_us(settings, self._options):
            open_part = partial(_open_part, self._options, settings, self._arguments)
            self.replay = Replay(given, self._card, open_part, insists=self._cuda_graph is True)

    def _load(self, source: Source, settings: Settings, start: Start) -> None:
        """Whatever goes wrong with a rewritten model, the original gets its chance."""
        start = partial(self._start, start, settings)
        # Other providers have no kernels for our nodes, which would cut their graphs into pieces.
        target = _TARGETS.get(settings[0][0]) if settings and self._optimizes else None
        self.replay = None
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
        if self._precision == "float16" and target == "cpu":
            clues: Target = "cuda"  # It too must undo the CPU's own kernels, which are for float32.
        else:
            clues = target
        if is_optimized_for(source.outline.model, clues):
            return False
        try:
            return may_gain(source.outline, clues) and self._rewrite_and_start(source, target, start)
        except Exception:
            logging.getLogger("ortops").info("the model runs as it is written", exc_info=True)
            return False

    def _rewrite_and_start(self, source: Source, target: Target | None, start: Start) -> bool:
        from ortops.optimizer.in_session import rewrite_for_session

        if counts := rewrite_for_session(source.outline.model, target, self._precision):
            with source.serialized(self._options) as content:
                start(content)
            self.rewrites += counts
        return bool(counts)

    def _point_at(self, given: str | bytes) -> None:
        self._model_path: str | None = given if isinstance(given, str) else None
        self._model_bytes: bytes | None = None if isinstance(given, str) else given


def _default_providers(options: onnxruntime.SessionOptions) -> Providers:
    if hasattr(options, "has_providers") and options.has_providers():
        return []
    return [CPU] if cuda.problem(0) else [cuda.PROVIDER, CPU]


def _in_float16(given: str | bytes, on_the_cpu: bool) -> tuple[bytes, Counter[str]]:
    from ortops.optimizer.in_session import lower_for_session

    with blaming("cannot convert the model to float16"):
        model = load_model(given) if isinstance(given, str) else parse_model(given)
        counts = lower_for_session(model, on_the_cpu)
        return model.SerializeToString(), counts


def _leave_graphs_to_us(settings: Settings, options: onnxruntime.SessionOptions) -> bool:
    """Not where the caller manages streams, graphs or memory, or where a second session would write files."""
    name, chosen = settings[0]
    is_managed = not _MANAGED.isdisjoint(chosen) or config_entry(options, "session.use_env_allocators") == "1"
    return name == cuda.PROVIDER and not (
        is_managed or options.enable_profiling or options.optimized_model_filepath
    )


def _open_part(
    options: onnxruntime.SessionOptions,
    settings: Settings,
    arguments: dict[str, Any],
    model: bytes,
    captures: bool,
) -> onnxruntime.InferenceSession:
    (name, chosen), *others = settings
    providers = [(name, chosen | {"enable_cuda_graph": int(captures)}), *others]
    # Options cannot be copied, and a refusal to capture is no error for the user.
    level, options.log_severity_level = options.log_severity_level, 4
    arguments = arguments | {"enable_fallback": False}
    try:
        return start_on_cuda(
            lambda given: onnxruntime.InferenceSession(given, options, providers, **arguments), model, options
        )
    finally:
        options.log_severity_level = level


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

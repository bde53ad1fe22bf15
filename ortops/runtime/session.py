"""An ONNX Runtime session that has our operators."""

import os
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import zip_longest
from typing import Any

import onnx
import onnxruntime

from ortops import ops
from ortops.errors import OrtopsError, blaming
from ortops.graph.files import PathLike, is_ort_format, load_model, parse_model
from ortops.graph.protos import all_nodes
from ortops.runtime import cuda
from ortops.runtime.library import get_library_path

CPU = "CPUExecutionProvider"
WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"

_EXTENSION_DOMAINS = {"ai.onnx.contrib", "com.microsoft.extensions"}
# What ONNX Runtime writes for every custom domain when it saves an optimized model.
_ANY_VERSION = 1000

Providers = Sequence[str | tuple[str, dict[str, Any]]]


class InferenceSession(onnxruntime.InferenceSession):
    """`onnxruntime.InferenceSession` with the library registered. It also takes a `ModelProto`.

    onnxruntime-extensions is registered as well if the model imports its domain. Without `providers`
    it runs on CUDA if that is usable. Asking for CUDA when it is not raises an `OrtopsError` with the reason.
    """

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
        source: str | bytes
        if isinstance(model, onnx.ModelProto):
            proto, source = model, model.SerializeToString()
        else:
            source = model if isinstance(model, bytes) else os.fspath(model)
            proto = _read(source)
        _check_nodes(proto)
        options = sess_options or onnxruntime.SessionOptions()
        options.register_custom_ops_library(get_library_path())
        if any(opset.domain in _EXTENSION_DOMAINS for opset in proto.opset_import):
            _register_extensions(options)
        for library in libraries:
            options.register_custom_ops_library(os.path.abspath(library))  # noqa: PTH100
        del proto
        providers = providers or _default_providers(options)
        device_id = _cuda_device(providers or [], provider_options)
        if device_id is not None:
            if problem := cuda.problem(device_id):
                raise OrtopsError(f"CUDA is not usable: {problem}")
            kwargs.setdefault("enable_fallback", False)
        try:
            super().__init__(source, options, providers, provider_options, **kwargs)
        except Exception:
            _explain_failure(source)
            raise
        if device_id is not None and cuda.PROVIDER not in self.get_providers():
            raise OrtopsError("CUDA is not usable: onnxruntime refused these settings; its log says why")


def _default_providers(options: onnxruntime.SessionOptions) -> Providers | None:
    if hasattr(options, "has_providers") and options.has_providers():
        return None
    if cuda.problem():
        return ["CPUExecutionProvider"]
    # TF32, the provider's default for convolutions and products, keeps only 10 bits and so moves boxes.
    return [(cuda.PROVIDER, {"use_tf32": 0}), "CPUExecutionProvider"]


def _cuda_device(providers: Providers, provider_options: Sequence[dict[str, Any]] | None) -> int | None:
    """The GPU that `providers` ask for, if any."""
    for provider, settings in zip_longest(providers, provider_options or []):
        name, settings = provider if isinstance(provider, tuple) else (provider, settings or {})
        if name == cuda.PROVIDER:
            return int(settings.get("device_id", 0))
    return None


def _check_nodes(model: onnx.ModelProto) -> None:
    """Refuses what the library has no way to see: a newer domain version, and misspelt attributes."""
    for opset in model.opset_import:
        if opset.domain == ops.DOMAIN and opset.version > ops.VERSION and opset.version != _ANY_VERSION:
            raise OrtopsError(f"the model needs {ops.DOMAIN} version {opset.version}; upgrade ortops")
    for node in all_nodes(model):
        if node.domain == ops.DOMAIN and not any(attribute.ref_attr_name for attribute in node.attribute):
            try:
                ops.parse(node)
            except OrtopsError as error:
                raise OrtopsError(f"node '{node.name or node.output[0]}': {error}") from None


def _explain_failure(source: str | bytes) -> None:
    """Raises our own error for a wrong type or shape: ONNX Runtime's does not say what it expected."""
    from ortops.shapes import write_shapes

    write_shapes(_read(source))


def _read(source: str | bytes) -> onnx.ModelProto:
    """The model without external weights. It is empty for an `.ort` file, which only ONNX Runtime reads."""
    if is_ort_format(source):
        return onnx.ModelProto()
    if isinstance(source, str):
        return load_model(source, weights=False)
    with blaming("cannot read the bytes as an ONNX model"):
        return parse_model(source)


def _register_extensions(options: onnxruntime.SessionOptions) -> None:
    marker = "ortops.extensions_registered"  # A second registration would fail the session.
    try:
        options.get_session_config_entry(marker)
    except RuntimeError:
        # Importing the package to ask for this path would load torch and transformers, where installed.
        package: Any = find_spec("onnxruntime_extensions")
        library: Any = PathFinder.find_spec("_extensions_pydll", package.submodule_search_locations)
        options.register_custom_ops_library(library.origin)
        options.add_session_config_entry(marker, "1")

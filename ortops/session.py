"""An ONNX Runtime session that has our operators."""

import os
from collections.abc import Sequence
from typing import Any

import onnx
import onnxruntime

from ortops import ops
from ortops.errors import OrtopsError
from ortops.files import PathLike, load_model
from ortops.graphs import all_nodes
from ortops.library import get_library_path

_EXTENSION_DOMAINS = {"ai.onnx.contrib", "com.microsoft.extensions"}

Providers = Sequence[str | tuple[str, dict[str, Any]]]


class InferenceSession(onnxruntime.InferenceSession):
    """`onnxruntime.InferenceSession` with the library registered. It also takes a `ModelProto`.

    onnxruntime-extensions is registered as well if the model imports its domain.
    """

    def __init__(
        self,
        model: PathLike | bytes | onnx.ModelProto,
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        source: str | bytes
        if isinstance(model, onnx.ModelProto):
            proto, source = model, model.SerializeToString()
        elif isinstance(model, bytes):
            proto, source = onnx.load_from_string(model), model
        else:
            proto, source = load_model(model, weights=False), os.fspath(model)
        _check_nodes(proto)
        options = sess_options or onnxruntime.SessionOptions()
        options.register_custom_ops_library(get_library_path())
        if any(opset.domain in _EXTENSION_DOMAINS for opset in proto.opset_import):
            _register_extensions(options)
        del proto
        try:
            super().__init__(
                source, options, providers or ["CPUExecutionProvider"], provider_options, **kwargs
            )
        except Exception:
            _explain_failure(source)
            raise


def _check_nodes(model: onnx.ModelProto) -> None:
    """Refuses what the library has no way to see: a newer domain version, and misspelt attributes."""
    for opset in model.opset_import:
        if opset.domain == ops.DOMAIN and opset.version > ops.VERSION:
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

    write_shapes(
        onnx.load_from_string(source) if isinstance(source, bytes) else load_model(source, weights=False)
    )


def _register_extensions(options: onnxruntime.SessionOptions) -> None:
    import onnxruntime_extensions

    marker = "ortops.extensions_registered"  # A second registration would fail the session.
    try:
        options.get_session_config_entry(marker)
    except RuntimeError:
        options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
        options.add_session_config_entry(marker, "1")

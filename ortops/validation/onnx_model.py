"""Running an ONNX model for its outputs, or for the values inside it."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx
import onnxruntime as ort

from ortops.errors import OrtopsError
from ortops.graph.files import PathLike, load_model
from ortops.optimizer.options import Precision
from ortops.runtime.opening import open_session

PROVIDERS = {name.removesuffix("ExecutionProvider").lower(): name for name in ort.get_all_providers()}
CPU = PROVIDERS["cpu"]

# The types that ONNX Runtime can hand to NumPy.
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMERIC = {f"tensor({name})" for name in ("bool", "float16", "float", "double", *_INTEGERS)}


def find_provider(name: str) -> str | None:
    """`CUDAExecutionProvider` for that name or for `cuda`."""
    return PROVIDERS.get(name.lower().removesuffix("executionprovider"))


class LoadsLazily:
    """Leaves cached properties out when pickled, so that each Ray worker opens its own sessions."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }


class OnnxModel(LoadsLazily):
    threads: ClassVar[int] = 0
    """For each session of this process; 0 leaves it to ONNX Runtime."""

    def __init__(
        self,
        source: PathLike | onnx.ModelProto,
        provider: str | None = None,
        libraries: Sequence[PathLike] = (),
        *,
        is_reference: bool = False,
        precision: Precision | None = None,
    ) -> None:
        """A reference runs as its file says, and any other model as a session would rewrite it."""
        if not isinstance(source, str | os.PathLike | onnx.ModelProto):
            raise OrtopsError(f"a model must be a path or a ModelProto, got {type(source).__name__}")
        if provider and not find_provider(provider):
            raise OrtopsError(f"there is no provider {provider!r}; choose from {', '.join(PROVIDERS)}")
        self.source = source if isinstance(source, onnx.ModelProto) else Path(source).absolute()
        self.name = f"model {source.graph.name!r}" if isinstance(source, onnx.ModelProto) else str(source)
        self.provider = provider and find_provider(provider)
        self.libraries = [Path(library).absolute() for library in libraries]
        self.is_reference, self.precision = is_reference, precision

    def reference(self, source: PathLike | onnx.ModelProto, provider: str = CPU) -> "OnnxModel":
        """A model to compare this one with."""
        return OnnxModel(source, provider, self.libraries, is_reference=True, precision="float32")

    @cached_property
    def proto(self) -> onnx.ModelProto:
        """The model, less any weights in external files."""
        return load_model(self.source, weights=False) if isinstance(self.source, Path) else self.source

    @cached_property
    def session(self) -> ort.InferenceSession:
        return self.open(self.source)

    @cached_property
    def output_names(self) -> list[str]:
        for value in self.session.get_outputs():
            if value.type not in _NUMERIC | {"tensor(string)"}:
                raise OrtopsError(f"cannot compare the output {value.name!r} of {self.name}, a {value.type}")
        return [value.name for value in self.session.get_outputs()]

    @property
    def description(self) -> str:
        return f"{self.name} on {self.session.get_providers()[0]}"

    def run(self, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip(self.output_names, self.session.run(None, feeds), strict=True))

    def values(
        self, feeds: Mapping[str, np.ndarray], names: Collection[str], variant: onnx.ModelProto | None = None
    ) -> dict[str, np.ndarray]:
        """Runs the model, or a variant of it, node by node, and gives those of `names` that it computes."""
        model = onnx.ModelProto()
        model.CopyFrom(variant or self.proto)
        computed = [name for node in model.graph.node for name in node.output if name and name in names]
        if not computed:
            return {}
        # Declared shapes would be folded into `Shape` nodes, and a faulty model's can be wrong.
        del model.graph.value_info[:], model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in computed)
        session = self.open(model, node_by_node=True)
        numeric = [value.name for value in session.get_outputs() if value.type in _NUMERIC]
        return dict(zip(numeric, session.run(numeric, feeds), strict=True)) if numeric else {}

    def open(self, model: Path | onnx.ModelProto, *, node_by_node: bool = False) -> ort.InferenceSession:
        """A session for the source, or for a changed copy of `proto`."""
        return open_session(
            model,
            self.name,
            provider=self.provider,
            precision=self.precision,
            threads=self.threads,
            libraries=self.libraries,
            optimize=not self.is_reference,
            node_by_node=node_by_node,
            read_from=self.source if isinstance(self.source, Path) else None,
        )

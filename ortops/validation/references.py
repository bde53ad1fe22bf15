"""What a model can be compared against."""

import ast
import inspect
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ortops.errors import OrtopsError
from ortops.files import PathLike, load_model
from ortops.inputs import Feeds, Sample, load_arrays
from ortops.validation.onnx_model import CPU, LoadsLazily, OnnxModel, find_provider
from ortops.validation.settings import Cuts, find_cuts

ReferenceLike = PathLike | onnx.ModelProto | Mapping[str, np.ndarray] | Callable[..., Any]


class Reference(LoadsLazily, ABC):
    name: str
    cuts = Cuts()

    def __init__(self, candidate: OnnxModel) -> None:
        self.candidate = candidate

    @abstractmethod
    def run(self, sample: Sample, index: int) -> Mapping[str, Any] | list[Any]:
        """Gives the outputs for the `index`-th input, by name or in order."""

    def values(self, sample: Sample, index: int) -> Mapping[str, np.ndarray]:
        """Gives what it knows of the values inside the candidate, under the candidate's names."""
        results = self.run(sample, index)
        return (
            {name: _array(value) for name, value in results.items()} if isinstance(results, Mapping) else {}
        )

    def outputs(self, sample: Sample, index: int) -> dict[str, np.ndarray]:
        """Gives the outputs under the candidate's names."""
        try:
            results = self.run(sample, index)
        except OrtopsError:
            raise
        except Exception as error:
            raise OrtopsError(
                f"the reference failed on {sample.path or f'input {index}'}: {error}"
            ) from error
        names = self.candidate.output_names
        if isinstance(results, Mapping) and results.keys() >= set(names):
            return {name: _array(results[name]) for name in names}
        arrays = [_array(value) for value in _leaves(results)]
        if len(arrays) != len(names):
            theirs = list(results) if isinstance(results, Mapping) else f"{len(arrays)} outputs"
            raise OrtopsError(f"cannot pair the model's outputs {names} with the reference's {theirs}")
        return dict(zip(names, arrays, strict=True))


class OtherOnnx(Reference):
    def __init__(self, candidate: OnnxModel, model: OnnxModel) -> None:
        super().__init__(candidate)
        self.model = model
        self.name = model.description
        self.cuts = find_cuts(model.proto)
        ours, theirs = candidate.output_names, model.output_names
        if len(ours) != len(theirs):
            raise OrtopsError(f"cannot pair the model's outputs {ours} with the reference's {theirs}")

    def run(self, sample: Sample, index: int) -> Mapping[str, Any]:
        return self.model.run(self._feeds(sample))

    def values(self, sample: Sample, index: int) -> Mapping[str, np.ndarray]:
        names = {name for node in self.candidate.proto.graph.node for name in node.output}
        return self.model.values(self._feeds(sample), names)

    def _feeds(self, sample: Sample) -> Feeds:
        return _rename(sample.feeds, [value.name for value in self.model.session.get_inputs()])


class Numpy(Reference):
    name = "the NumPy reference"

    @cached_property
    def evaluator(self) -> Any:
        from ortops.reference import evaluator
        from ortops.validation.numpy_ops import NEW_OPS

        source = self.candidate.source
        try:
            return evaluator(load_model(source) if isinstance(source, Path) else source, NEW_OPS)
        except NotImplementedError as error:
            cause = str(error).split(". You may")[0]  # What follows lists every operator that there is.
            raise OrtopsError(f"the NumPy reference cannot run this model: {cause}") from error

    def run(self, sample: Sample, index: int) -> list[Any]:
        return self.evaluator.run(None, sample.feeds)

    def values(self, sample: Sample, index: int) -> Mapping[str, np.ndarray]:
        values = self.evaluator.run(None, sample.feeds, intermediate=True)
        return {
            name: np.asarray(each)
            for name, each in values.items()
            if isinstance(each, np.ndarray | np.generic)
        }


class Saved(Reference):
    """The outputs for one input, or a folder with `<name>.npz` for each input file `<name>.*`."""

    def __init__(self, candidate: OnnxModel, source: Path | Mapping[str, np.ndarray]) -> None:
        super().__init__(candidate)
        self.source = source.absolute() if isinstance(source, Path) else source
        self.name = f"the outputs saved in {source}" if isinstance(source, Path) else "the given outputs"

    def run(self, sample: Sample, index: int) -> Mapping[str, Any]:
        source = self.source
        if isinstance(source, Path) and source.is_dir():
            source = source / f"{sample.path.stem if sample.path else index}.npz"
        elif index:
            raise OrtopsError(
                f"{self.name} belong to one input; for more, give a folder with an .npz for each"
            )
        arrays = load_arrays(source) if isinstance(source, Path) else source
        names = {f"out:{position}": name for position, name in enumerate(self.candidate.output_names)}
        if unknown := [
            key for key in arrays if key.startswith("out:") and key[4:].isdigit() and key not in names
        ]:
            raise OrtopsError(f"{self.name} include {unknown[0]!r}, but the model has {len(names)} outputs")
        return {
            names.get(key, key.removeprefix("out:")): array
            for key, array in arrays.items()
            if not key.startswith("in:") and key not in sample.feeds
        }


class Paddle(Reference):
    def __init__(self, candidate: OnnxModel, graph: Path) -> None:
        super().__init__(candidate)
        self.graph = graph.absolute()
        self.name = f"{graph} in Paddle"

    @cached_property
    def predictor(self) -> Any:
        try:
            from paddle import inference
        except ImportError as error:
            raise OrtopsError(
                "a Paddle reference needs Paddle: install ortops with its `paddle` extra"
            ) from error
        weights = self.graph.with_suffix(".pdiparams")
        config = inference.Config(str(self.graph), str(weights) if weights.exists() else "")
        # Paddle's optimised paths crash on many detectors.
        config.switch_ir_optim(False)
        config.disable_onednn()
        config.disable_gpu()
        config.disable_glog_info()
        return inference.create_predictor(config)

    def run(self, sample: Sample, index: int) -> list[Any]:
        predictor = self.predictor
        for name, array in _rename(sample.feeds, predictor.get_input_names()).items():
            tensor = predictor.get_input_handle(name)
            tensor.copy_from_cpu(np.ascontiguousarray(array))
            if (counts := sample.feeds.get(f"{name}.rois_num")) is not None:
                tensor.set_lod([[0, *np.cumsum(counts).tolist()]])
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


class Function(Reference):
    def __init__(self, candidate: OnnxModel, function: Callable[..., Any]) -> None:
        super().__init__(candidate)
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    def run(self, sample: Sample, index: int) -> Mapping[str, Any] | list[Any]:
        return self._call({name: array.copy() for name, array in sample.feeds.items()}, self.function)

    def _call(self, arguments: dict[str, Any], signed: Callable[..., Any]) -> Mapping[str, Any] | list[Any]:
        by_name = _takes_names(signed, arguments)
        results = self.function(**arguments) if by_name else self.function(*arguments.values())
        while isinstance(results, list | tuple) and len(results) == 1:
            results = results[0]
        return results if isinstance(results, Mapping) else [results]


class Torch(Function):
    function: Any

    def run(self, sample: Sample, index: int) -> Mapping[str, Any] | list[Any]:
        import torch

        device = next((parameter.device for parameter in self.function.parameters()), None)
        arguments = {name: torch.tensor(array, device=device) for name, array in sample.feeds.items()}
        with torch.no_grad(), ExitStack() as restore:
            for module in self.function.modules():
                restore.callback(setattr, module, "training", module.training)
                module.training = False
            return self._call(arguments, self.function.forward)

    def values(self, sample: Sample, index: int) -> Mapping[str, np.ndarray]:
        """Pairs what each submodule returns with the last node that `torch.onnx.export` made for it."""
        last_value = {
            scope: node.output[0]
            for node in self.candidate.proto.graph.node
            for entry in node.metadata_props
            if entry.key == "pkg.torch.onnx.name_scopes"
            for scope in ast.literal_eval(entry.value)[:-1]
        }
        values = {}

        def record(name: str, module: Any, arguments: Any, result: Any) -> None:
            if hasattr(result, "detach"):
                values[name] = _array(result).copy()  # A later layer may work in place.

        with ExitStack() as hooks:
            for scope, module in self.function.named_modules():
                if scope and scope in last_value:
                    hooks.enter_context(module.register_forward_hook(partial(record, last_value[scope])))
            self.run(sample, index)
        return values


def open_reference(reference: ReferenceLike, candidate: OnnxModel) -> Reference:
    if isinstance(reference, onnx.ModelProto):
        return OtherOnnx(candidate, OnnxModel(reference, CPU))
    if isinstance(reference, Mapping):
        return Saved(candidate, reference)
    if "torch" in sys.modules and isinstance(reference, sys.modules["torch"].nn.Module):
        return Torch(candidate, reference)
    if callable(reference):
        return Function(candidate, reference)
    if not isinstance(reference, str | os.PathLike):
        raise OrtopsError(f"cannot use a {type(reference).__name__} as a reference")
    if reference == "numpy":
        return Numpy(candidate)
    if isinstance(reference, str) and (provider := find_provider(reference)):
        if provider == candidate.session.get_providers()[0]:
            raise OrtopsError(f"the model itself runs on {provider}, so both sides would be the same")
        return OtherOnnx(candidate, OnnxModel(candidate.source, provider))
    return _open_path(Path(reference), candidate)


def _open_path(path: Path, candidate: OnnxModel) -> Reference:
    if not path.exists():
        raise OrtopsError(
            f"the reference {path} is no file or folder, nor `numpy` or a provider such as `cpu`"
        )
    if not path.is_dir():
        if path.suffix.lower() in (".pdmodel", ".json"):
            return Paddle(candidate, path)
        if path.suffix.lower() == ".npz":
            return Saved(candidate, path)
        return OtherOnnx(candidate, OnnxModel(path, CPU))
    graphs = [*path.glob("*.pdmodel")]
    graphs += [
        file
        for file in path.glob("*.json")
        if file.stem == "model" or file.with_suffix(".pdiparams").exists()
    ]
    if len(graphs) > 1:
        raise OrtopsError(
            f"{path} holds several Paddle models; name one of {sorted(file.name for file in graphs)}"
        )
    if not graphs and not any(path.glob("*.npz")):
        raise OrtopsError(f"{path} holds neither a Paddle inference model nor saved outputs")
    return Paddle(candidate, graphs[0]) if graphs else Saved(candidate, path)


def _takes_names(function: Callable[..., Any], names: Iterable[str]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Written in C.
        return False
    known = {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    return known >= set(names) or all(each.kind == each.VAR_KEYWORD for each in parameters)


def _rename(feeds: Feeds, names: list[str]) -> Feeds:
    """Gives the candidate's inputs the reference's names: the same ones, or else those in the same places."""
    if feeds.keys() >= set(names):
        return {name: feeds[name] for name in names}
    if len(feeds) != len(names):
        raise OrtopsError(f"cannot pair the model's inputs {list(feeds)} with the reference's {names}")
    return dict(zip(names, feeds.values(), strict=True))


def _leaves(results: Any) -> Iterator[Any]:
    if isinstance(results, Mapping | list | tuple):
        for each in results.values() if isinstance(results, Mapping) else results:
            yield from _leaves(each)
    elif results is not None:
        yield results


def _array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if hasattr(value, "detach") else np.asarray(value)

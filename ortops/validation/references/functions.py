"""Python functions and torch modules."""

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from ortops.inputs import Sample
from ortops.validation.onnx_model import OnnxModel
from ortops.validation.references.base import Reference, as_array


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
        if self.candidate.output_names[-1] == "counts" and _has_one_dictionary_an_image(results):
            joined = {key: np.concatenate([as_array(each[key]) for each in results]) for key in results[0]}
            return joined | {"counts": np.array([len(each["boxes"]) for each in results])}
        while isinstance(results, list | tuple) and len(results) == 1:
            results = results[0]
        return results if isinstance(results, Mapping) else [results]


class Torch(Function):
    function: Any

    def run(self, sample: Sample, index: int) -> Mapping[str, Any] | list[Any]:
        import torch

        weight = next((each for each in self.function.parameters() if each.is_floating_point()), None)
        arguments = {}
        for name, array in sample.feeds.items():
            arguments[name] = torch.tensor(array, device=None if weight is None else weight.device)
            # One side may be the other's copy in half precision.
            if weight is not None and array.dtype.kind == "f" and 2 in (array.itemsize, weight.itemsize):
                arguments[name] = torch.tensor(sample.given[name], device=weight.device).to(weight.dtype)
        with torch.no_grad(), ExitStack() as restore:
            for module in self.function.modules():
                restore.callback(setattr, module, "training", module.training)
                module.training = False
            return self._call(arguments, self.function.forward)

    def values(self, sample: Sample, index: int, names: set[str]) -> Mapping[str, np.ndarray]:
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
                values[name] = as_array(result).copy()  # A later layer may work in place.

        with ExitStack() as hooks:
            for scope, module in self.function.named_modules():
                if scope and last_value.get(scope) in names:
                    hooks.enter_context(module.register_forward_hook(partial(record, last_value[scope])))
            self.run(sample, index)
        return values


def _has_one_dictionary_an_image(results: Any) -> bool:
    """As torchvision's detectors return. Their exports join the images' rows, and add `counts`."""
    is_list = isinstance(results, list | tuple) and len(results) > 0
    return is_list and all(
        isinstance(each, Mapping) and "boxes" in each and "counts" not in each for each in results
    )


def _takes_names(function: Callable[..., Any], names: Iterable[str]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Written in C.
        return False
    known = {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    return known >= set(names) or all(each.kind == each.VAR_KEYWORD for each in parameters)

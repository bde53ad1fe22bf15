"""Runs `torch.onnx.export`, and turns all that it cannot convert into one short error."""

import os
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import onnx
import onnx_ir as ir
import torch
from torch.onnx._internal.exporter import _core, _errors

import ortops
from ortops.errors import OrtopsError
from ortops.exporters.torch.tracing import exportable
from ortops.exporters.torch.translations import translation_table

# What went wrong, and the error that torch raised for it.
Problem = tuple[str, Exception | None]


def convert(module: torch.nn.Module, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    table = translation_table() | (options.get("custom_translation_table") or {})
    options = {"verbose": False} | options | {"custom_translation_table": table}
    problems: list[Problem] = []
    try:
        with exportable(module, args, options["kwargs"]), _going_on_after(problems):
            program: Any = torch.onnx.export(module, args, **options)
        problems += _beyond_the_opset(program.model)
    except Exception as error:
        if not problems:  # Otherwise a node that was left untranslated is the likely cause.
            if not isinstance(error, torch.onnx.OnnxExporterError):
                raise
            problems.append((_with_users_line(_root_of(error)), error))
    if problems:
        counts = Counter(text for text, _ in problems)
        lines = [text + f" ({count} times)" * (count > 1) for text, count in counts.items()]
        separator = " " if len(lines) == 1 else "\n  "
        message = separator.join([f"cannot export {type(module).__name__}:", *lines])
        raise OrtopsError(message) from problems[0][1]
    return program


@contextmanager
def _going_on_after(problems: list[Problem]) -> Iterator[None]:
    """torch stops at the first node that it cannot translate. Here such a node is noted and left as it is."""
    translate = _core._handle_call_function_node_with_lowering

    def attempt(model: ir.Model, node: Any, values: dict[str, Any], **context: Any) -> None:
        try:
            translate(model, node, values, **context)
        except _errors.ConversionError as error:
            problems.append((_untranslated(str(node.target).removesuffix(".default"), error), error))
            _core._handle_call_function_node(context["graph_like"], node, values)

    with mock.patch.object(_core, translate.__name__, attempt):
        yield


def _untranslated(operator: str, error: Exception) -> str:
    if isinstance(error, _errors.DispatchError):
        return f"the operator {operator} has no ONNX translation; give one in custom_translation_table"
    return f"{operator}: {_first_line(_root_of(error))}"


def _beyond_the_opset(model: ir.Model) -> Iterator[Problem]:
    version = model.opset_imports[""]
    for node in model.graph.all_nodes():
        if node.domain == "" and not onnx.defs.has(node.op_type, version):
            yield f"opset {version} has no {node.op_type}; choose a later opset_version", None


def _root_of(error: BaseException) -> BaseException:
    """What lies under torch's page-long report."""
    while error.__cause__ and not isinstance(error, OrtopsError):
        error = error.__cause__
    return error


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _with_users_line(error: BaseException) -> str:
    libraries = tuple(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, ortops.__file__, __file__))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.line and not frame.filename.startswith(libraries):
            return f"{_first_line(error)} ({frame.filename}, line {frame.lineno}: {frame.line})"
    return _first_line(error)

"""Runs `torch.onnx.export` so that the model checks what the trace assumed, and keeps a refusal short."""

import io
import logging
import os
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

import ortops
from ortops.errors import OrtopsError
from ortops.exporters.torch import arithmetic, checks, private
from ortops.exporters.torch.assumptions import BatchWasFixed
from ortops.exporters.torch.examples import Example
from ortops.exporters.torch.sizes import Place, Sizes
from ortops.exporters.torch.tracing import exportable
from ortops.exporters.torch.translations import translation_table

_LONGEST_MESSAGE = 400


def convert(module: torch.nn.Module, example: Example, options: dict[str, Any]) -> tuple[Any, Sizes]:
    table = translation_table() | (options.get("custom_translation_table") or {})
    options = {"verbose": False} | options
    options |= {"custom_translation_table": table | {arithmetic.emit: arithmetic.emit}}
    attempt, batches = partial(_convert, module, options), example.single_batches
    recorder = private.AssumptionRecorder
    try:
        try:
            return attempt(example, recorder(avoids_shortcuts=True, stops_at_one=bool(batches)), batches)
        except torch.onnx.OnnxExporterError as error:
            if not (example.ones and _may_come_from_a_size(error)):
                raise
        # A size of 1 is ambiguous to torch's operators, so they are shown a batch of 2.
        if batches:
            with suppress(torch.onnx.OnnxExporterError):
                return attempt(example.doubled().with_fixed_ones(), recorder(), batches, is_strict=True)
        # An operator really needs the 1, to broadcast it.
        return attempt(example.with_fixed_ones(), recorder(), set())
    except torch.onnx.OnnxExporterError as error:
        raise OrtopsError(explain(error)) from error


def _may_come_from_a_size(error: BaseException) -> bool:
    root = _root_of(error)
    return not isinstance(root, OrtopsError | GuardOnDataDependentSymNode | torch.onnx.OnnxExporterError)


def _convert(
    module: torch.nn.Module,
    options: dict[str, Any],
    example: Example,
    recorder: private.AssumptionRecorder,
    batches: set[Place],
    *,
    is_strict: bool = False,
) -> tuple[Any, Sizes]:
    """Gives up early if an operator has fixed one of `batches`, or with `is_strict` if it cannot be 1."""
    found: list[Sizes] = []

    def edit(graph: torch.fx.Graph) -> None:
        placeholders = graph.find_nodes(op="placeholder")
        tensors = [node for node in placeholders if torch.is_tensor(node.meta.get("val"))]
        inputs = tensors[len(tensors) - len(example.tensors) :]  # Weights come first.
        found.append(sizes := example.sizes(inputs, recorder.assumptions))
        fixed = [axis for axis in sizes.axes if axis.place in batches and not axis.formula.free_symbols]
        if not (sizes.allows_one(batches) if is_strict else all(map(sizes.line_that_fixed, fixed))):
            raise BatchWasFixed
        example.refuse_fixed_wishes(sizes)
        checks.check_assertions(graph, recorder.assumptions)
        arithmetic.make_exact(graph)
        checks.check_sizes(graph, inputs, sizes)

    inputs = {"kwargs": example.kwargs, "dynamic_shapes": example.dynamic_shapes(module)}
    with (
        exportable(module, example.args, example.kwargs),
        module.register_forward_hook(_copy_outputs),
        private.tracing_once(),
        recorder.recording(),
        private.editing_the_graph(edit),
        _quiet(not options["verbose"]),
    ):
        return torch.onnx.export(module, example.args, **options, **inputs), found[0]


def _copy_outputs(module: torch.nn.Module, args: Any, outputs: Any) -> Any:
    """A check needs a node to attach itself to, which an input or a weight that is returned lacks."""
    return private.tree_map_only(torch.Tensor, torch.clone, outputs)


@contextmanager
def _quiet(is_wanted: bool) -> Iterator[None]:
    """On a failure torch prints and logs all that it has traced so far."""
    if not is_wanted:
        yield
        return
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with redirect_stderr(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _root_of(error: BaseException) -> BaseException:
    while error.__cause__ and not isinstance(error, OrtopsError):
        error = error.__cause__
    return error


def explain(error: BaseException) -> str:
    """What lies under torch's page-long report."""
    error = _root_of(error)
    text = str(error).strip().partition("\n")[0][:_LONGEST_MESSAGE] or type(error).__name__
    if missing := re.match(r"No ONNX function found for <OpOverload\(op='([\w.]+)'", text):
        return f"the operator {missing[1]} has no ONNX translation; give one in custom_translation_table"
    libraries = tuple(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, ortops.__file__, __file__))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.line and not frame.filename.startswith(libraries):
            return f"{text} ({frame.filename}, line {frame.lineno}: {frame.line})"
    return text

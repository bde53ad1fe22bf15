"""`torch.onnx.export`, with our operators, dynamic sizes, readable names and a check of the result."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx_ir.passes.common import NameFixPass

from ortops.errors import OrtopsError
from ortops.exporters.finishing import finish
from ortops.exporters.torch import batches, private, tracing, verification
from ortops.exporters.torch.builtin_calls import BuiltinCalls
from ortops.exporters.torch.conversion import convert, explain
from ortops.exporters.torch.examples import Example
from ortops.exporters.torch.sizes import Sizes
from ortops.exporters.torch.translations import STANDS_FOR_OWN_NOISE
from ortops.graph.files import PathLike, save_model
from ortops.optimizer.options import Options, Precision, Target

# Options of torch's that would be passed over in silence, with the one value that each may have.
_FIXED_OPTIONS = {
    "dynamo": True,
    "export_params": True,
    "keep_initializers_as_inputs": False,
}
_TORCHS_OPSET = 20


def export(
    module: torch.nn.Module,
    example_inputs: Any,
    f: PathLike | None = None,
    *,
    target: Target = "any",
    precision: Precision = "float32",
    external_data: bool = False,
    verify: bool = True,
    **options: Any,
) -> onnx.ModelProto:
    """The module's inference graph, with types and shapes filled in. The module is left as it was.

    Args:
        module: It is exported as in eval mode.
        example_inputs: A tuple of arguments, or the only one. Sizes that the module leaves open are dynamic.
        f: A file to write as well.
        target: As in `ortops.optimize`.
        precision: As in `ortops.optimize`. The model is verified before it is lowered.
        external_data: Writes the weights beside that file.
        verify: Runs the model beside the module, on the example and other sizes, and refuses a difference.
        options: Those of `torch.onnx.export`. `optimize` also governs `ortops.optimize`.
    """
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise OrtopsError(f"expected a torch.nn.Module without TorchScript, got {type(module).__name__}")
    for name, value in _FIXED_OPTIONS.items():
        if options.get(name, value) != value:
            raise OrtopsError(f"this exporter works only with {name}={value}")
    finishing = Options(target, precision=precision, opset=options.pop("opset_version", None))
    # torch's own way down to an older opset fails or is skipped, so `finish` takes that step.
    if (finishing.opset or 0) > _TORCHS_OPSET:
        options["opset_version"] = finishing.opset
    example = Example(module, example_inputs, options)
    try:
        with tracing.evaluating(module), torch.random.fork_rng(devices=[]):
            model = _export(module, example, options, finishing, verify)
    except OrtopsError as error:
        raise OrtopsError(f"cannot export {type(module).__name__}: {error}") from error.__cause__
    if f is not None:
        save_model(model, f, external_weights=external_data)
        onnx.load_external_data_for_model(model, os.fspath(Path(f).parent))  # Saving may move weights out.
    return model


def _export(
    module: torch.nn.Module, example: Example, options: dict[str, Any], finishing: Options, verify: bool
) -> onnx.ModelProto:
    is_batched = batches.applies_to(module, example.args, example.kwargs)
    reference = partial(_results, module, example, is_batched)
    builtin_calls = BuiltinCalls()
    try:
        with builtin_calls.watching():
            tracing.run(module, example.args, example.kwargs)
    except Exception as error:
        raise OrtopsError(f"it fails on the example: {explain(error)}") from error
    with ExitStack() as stack:
        stack.enter_context(builtin_calls.symbolic())
        if is_batched:
            stack.enter_context(batches.batched(module))
        program, sizes = convert(module, example, options)
    _restore_lost_constants(program)
    _use_own_noise(program)
    _declare_sizes(program, example, sizes)
    if not options.get("output_names"):
        _name_outputs(program)
    compare = partial(verification.verify, reference=reference, example=example.tensors, sizes=sizes)
    return finish(
        program.model, finishing, speeding=options.get("optimize", True), verify=compare if verify else None
    )


def _results(
    module: torch.nn.Module, example: Example, is_batched: bool, inputs: Sequence[torch.Tensor]
) -> list[np.ndarray]:
    """What the module returns for these inputs, in the order of the model's outputs."""
    results = tracing.run(module, *example.with_tensors(inputs))
    leaves = private.tree_leaves(batches.joined(results) if is_batched else results)
    tensors = [torch.as_tensor(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor | int | float)]
    tensors = [each.float() if each.dtype is torch.bfloat16 else each for each in tensors]  # NumPy lacks it.
    return [(torch.view_as_real(each) if each.is_complex() else each).numpy(force=True) for each in tensors]


def _restore_lost_constants(program: Any) -> None:
    """torch's optimizer names the bounds of a `Clip` after its input, so two can displace each other."""
    graph = program.model.graph
    for index, node in enumerate(graph.all_nodes()):
        for value in filter(None, node.inputs):
            if value.const_value is not None and value.producer() is None and not value.is_initializer():
                value.name = f"{value.name}_of_node_{index}"
                graph.register_initializer(value)


def _use_own_noise(program: Any) -> None:
    """Lets each `GumbelSoftmax` draw its own noise, which is faster.

    It had a `RandomUniformLike` only so that torch's optimizer would not merge two equal nodes.
    """
    for node in program.model.graph.all_nodes():
        if node.meta.get(STANDS_FOR_OWN_NOISE):
            [sampler] = node.outputs[0].consumers()
            sampler.resize_inputs(1)
            node.graph.remove(node, safe=True)


def _declare_sizes(program: Any, example: Example, sizes: Sizes) -> None:
    """A fixed size becomes a number, so that a run refuses any other.

    torch's `s27` becomes the name that the caller chose, or else `image_dim2`.
    """
    inputs = program.model.graph.inputs
    names: dict[str, str] = {}
    for axis in sorted(sizes.axes, key=lambda axis: example.name_of(axis) is None):
        if axis.formula.is_Symbol:
            names.setdefault(str(axis.formula), example.name_of(axis) or str(axis.symbol))
    program.rename_axes(names)
    for axis in sizes.axes:
        if not axis.formula.free_symbols:
            inputs[axis.input].shape[axis.index] = axis.example
        elif name := example.name_of(axis):
            inputs[axis.input].shape[axis.index] = name


def _name_outputs(program: Any) -> None:
    """Outputs in dictionaries take their keys: `boxes`, or `boxes_0` and `boxes_1` for two images."""
    graph = program.model.graph
    if len(paths := private.output_paths(program)) != len(graph.outputs):
        return
    keys = [str(getattr(path[-1], "key", "output")) if path else "output" for path in paths]
    taken = {value.name for value in graph.inputs}
    for index, (output, key) in enumerate(zip(graph.outputs, keys, strict=True)):
        name = key if keys.count(key) == 1 else f"{key}_{keys[:index].count(key)}"
        if output.producer() is not None:
            output.name = f"{name}_out" if name in taken else name
    NameFixPass()(program.model)

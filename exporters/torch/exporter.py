"""`torch.onnx.export`, with our operators, dynamic sizes and readable names."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import sympy
import torch
from onnx_ir.passes.common import NameFixPass
from torch._guards import detect_fake_mode
from torch.utils import _pytree as pytree

from ortops.errors import OrtopsError
from ortops.exporters.finishing import finish
from ortops.exporters.torch.conversion import convert
from ortops.exporters.torch.translations import STANDS_FOR_OWN_NOISE
from ortops.graph.files import PathLike, save_model
from ortops.optimizer.options import Options

Axes = Mapping[str, Mapping[int, str] | Sequence[int]]

# Options of torch's that would be passed over in silence, with the one value that each may have.
_FIXED_OPTIONS = {
    "dynamo": True,
    "export_params": True,
    "keep_initializers_as_inputs": False,
    "verify": False,
}


def export(
    module: torch.nn.Module,
    example_inputs: Any,
    f: PathLike | None = None,
    *,
    external_data: bool = False,
    **options: Any,
) -> onnx.ModelProto:
    """The module's inference graph, with types and shapes filled in. The module is left as it was.

    Args:
        module: It is exported as in eval mode.
        example_inputs: A tuple of arguments, or the only one. Sizes that the module leaves open are dynamic.
        f: A file to write as well.
        external_data: Writes the weights beside that file.
        options: Those of `torch.onnx.export`. `optimize` also governs `ortops.optimize`.
    """
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise OrtopsError(f"expected a torch.nn.Module without TorchScript, got {type(module).__name__}")
    for name, value in _FIXED_OPTIONS.items():
        if options.get(name, value) != value:
            raise OrtopsError(f"this exporter works only with {name}={value}")
    args = example_inputs if isinstance(example_inputs, tuple) else (example_inputs,)
    # Copies, since a trace takes one tensor given twice for one input.
    args, options["kwargs"] = pytree.tree_map_only(torch.Tensor, torch.clone, (args, options.get("kwargs")))
    # torch's own reading of `dynamic_axes` gives them to the wrong input when one is not listed.
    axes = options.pop("dynamic_axes", None)
    if options.get("dynamic_shapes") is None:
        options["dynamic_shapes"] = _dynamic_shapes(module, args, options, axes)
    program = convert(module, args, options)
    _use_own_noise(program)
    _fix_sizes(program)
    _name_sizes(program, axes or {})
    if not options.get("output_names"):
        _name_outputs(program)
    model = finish(
        program.model, Options(opset=options.get("opset_version")), speeding=options.get("optimize", True)
    )
    if f is not None:
        save_model(model, f, external_weights=external_data)
        onnx.load_external_data_for_model(model, os.fspath(Path(f).parent))  # Saving may move weights out.
    return model


def _dynamic_shapes(
    module: torch.nn.Module, args: tuple[Any, ...], options: dict[str, Any], axes: Axes | None
) -> Any:
    """The listed axes, or else all, are dynamic unless the trace has to fix them."""
    names = list(options.get("input_names") or ())
    if unknown := set(axes or ()) - {*names, *(options.get("output_names") or ())}:
        raise OrtopsError(
            f"dynamic_axes: expected keys from input_names or output_names, got {sorted(unknown)}"
        )
    tensors = filter(torch.is_tensor, pytree.tree_leaves((args, options["kwargs"])))
    sizes = torch.export.ShapesCollection()
    for tensor, name in zip(tensors, itertools.chain(names, itertools.repeat("")), strict=False):
        dynamic = range(tensor.ndim) if axes is None else axes.get(name, ())
        sizes[tensor] = {axis % tensor.ndim: torch.export.Dim.AUTO for axis in dynamic}
    return sizes.dynamic_shapes(module, args, options["kwargs"])


def _use_own_noise(program: Any) -> None:
    """`GumbelSoftmax` draws faster than the `RandomUniformLike` that kept it apart from its twins."""
    for node in program.model.graph.all_nodes():
        if node.meta.get(STANDS_FOR_OWN_NOISE):
            [sampler] = node.outputs[0].consumers()
            sampler.resize_inputs(1)
            node.graph.remove(node, safe=True)


def _fix_sizes(program: Any) -> None:
    """Makes numbers of the input sizes that the trace has fixed, so that a run refuses any other.

    torch leaves them as symbols: one named "3", or for 0 and 1 an ordinary one with a guard.
    """
    mode = detect_fake_mode([node.meta.get("val") for node in program.exported_program.graph.nodes])
    guards = [guard.expr for guard in mode.shape_env.guards] if mode else []
    fixed = {
        str(each.lhs): str(each.rhs) for each in guards if isinstance(each, sympy.Eq) and each.rhs.is_Integer
    }
    for value in program.model.graph.inputs:
        for axis, size in enumerate(map(str, value.shape or ())):
            if (number := fixed.get(size, size)).isdigit():
                value.shape[axis] = int(number)


def _name_sizes(program: Any, axes: Axes) -> None:
    """torch's `s27` becomes the name that the caller chose, or else `image_dim2`."""
    names: dict[Any, str] = {}
    for value in program.model.graph.inputs:
        chosen = given if isinstance(given := axes.get(value.name), Mapping) else {}
        for axis, size in enumerate(value.shape or ()):
            if re.fullmatch(r"s\d+", str(size)):
                names.setdefault(str(size), chosen.get(axis, f"{value.name}_dim{axis}"))
    program.rename_axes(names)


def _name_outputs(program: Any) -> None:
    """Outputs in dictionaries take their keys: `boxes`, or `boxes_0` and `boxes_1` for two images."""
    graph = program.model.graph
    structure = program.exported_program.call_spec.out_spec
    if structure.num_leaves != len(graph.outputs):
        return
    paths = [path for path, _ in pytree.tree_leaves_with_path(structure.unflatten(range(len(graph.outputs))))]
    keys = [str(getattr(path[-1], "key", "output")) if path else "output" for path in paths]
    taken = {value.name for value in graph.inputs}
    for index, (output, key) in enumerate(zip(graph.outputs, keys, strict=True)):
        name = key if keys.count(key) == 1 else f"{key}_{keys[:index].count(key)}"
        if output.producer() is not None:
            output.name = f"{name}_out" if name in taken else name
    NameFixPass()(program.model)

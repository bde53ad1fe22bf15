"""Registers each declared operator with PyTorch as `torch.ops.ortops.<its name>`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ortops import ops
from ortops.torch import fakes, kernels, signature
from ortops.torch.signature import Declaration


def torch_op(declaration: Declaration) -> Any:
    return getattr(torch.ops.ortops, declaration.__name__).default


def _compute(declaration: Declaration, /, *inputs: Any, **attributes: Any) -> Any:
    named = signature.name_inputs(declaration, inputs)
    if declaration is ops.GumbelSoftmax and "uniform" not in named:
        # torch's own generator, which `manual_seed` and activation checkpointing control.
        named["uniform"] = torch.rand_like(named["x"], dtype=torch.float32).to(named["x"].dtype)
    return signature.as_returned(declaration, kernels.run(declaration, named, attributes))


def _fake(declaration: Declaration, /, *inputs: Any, **attributes: Any) -> Any:
    named = signature.name_inputs(declaration, inputs)
    return signature.as_returned(declaration, fakes.run(declaration, named, attributes))


def _in_float32(declaration: Declaration, device: str, /, *inputs: Any, **attributes: Any) -> Any:
    def widen(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [widen(tensor) for tensor in value]
        return (
            value.float() if value is not None and value.dtype in (torch.float16, torch.bfloat16) else value
        )

    with torch.autocast(device, enabled=False):
        return torch_op(declaration)(*widen(inputs), **attributes)


def _save(
    declaration: Declaration,
    gradient: Declaration,
    ctx: Any,
    inputs: Sequence[Any],
    keyword_only_inputs: Any,
    output: Any,
) -> None:
    """Keeps those inputs and outputs that the Grad operator has inputs for."""
    tensors = signature.name_inputs(declaration, inputs)
    if isinstance(output, tuple):
        tensors |= {spec.name: value for spec, value in zip(declaration.output_specs, output, strict=False)}
        ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*[tensors.get(spec.name) for spec in gradient.input_specs[1:]])
    ctx.attributes = keyword_only_inputs


def _backward(declaration: Declaration, gradient: Declaration, ctx: Any, dy: Any, *_: Any) -> tuple[Any, ...]:
    # Equal extremes share the gradient, as in `torch.amax`.
    attributes = ctx.attributes | ({"ties": "split"} if gradient is ops.ReduceGrad else {})
    results = torch_op(gradient)(dy, *ctx.saved_tensors, **attributes)
    named = {spec.name: value for spec, value in zip(gradient.output_specs, results, strict=False)}
    return tuple(named.get(f"d{spec.name}") for spec in declaration.input_specs[: len(ctx.needs_input_grad)])


def _register(declaration: Declaration) -> None:
    name = f"ortops::{declaration.__name__}"
    definition = torch.library.custom_op(
        name,
        partial(_compute, declaration),
        mutates_args=(),
        device_types=("cpu", "cuda"),
        schema=signature.schema(declaration),
        tags=[torch.Tag.nondeterministic_seeded] if declaration is ops.GumbelSoftmax else [],
    )
    definition.register_fake(partial(_fake, declaration))
    for device in ("cpu", "cuda"):  # `register_autocast` takes no keyword arguments.
        torch.library.impl(name, f"Autocast{device.upper()}", partial(_in_float32, declaration, device))
    if gradient := signature.gradient_of(declaration):
        definition.register_autograd(
            partial(_backward, declaration, gradient), setup_context=partial(_save, declaration, gradient)
        )


for _declaration in ops.OPERATORS.values():
    _register(_declaration)

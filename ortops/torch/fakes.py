"""Outputs without data, for `torch.export` and `torch.compile`, from the operators' shape rules."""

import math
from collections.abc import Mapping
from typing import Any

import sympy
import torch

from ortops import shapes
from ortops.shapes.sizes import symbol
from ortops.torch import signature


def run(
    declaration: signature.Declaration, inputs: Mapping[str, torch.Tensor], attributes: Mapping[str, Any]
) -> list[torch.Tensor]:
    signature.check_types(declaration, {name: tensor.dtype for name, tensor in inputs.items()})
    sizes = _Sizes()
    described = {
        name: shapes.Tensor(signature.ONNX_TYPES[tensor.dtype], tuple(map(sizes.to_rule, tensor.shape)))
        for name, tensor in inputs.items()
    }
    outputs = shapes.infer_outputs(signature.build(declaration, list(inputs), attributes), described)
    first = next(iter(inputs.values()))
    return [
        first.new_empty(
            [sizes.to_torch(size) for size in output.shape or ()], dtype=signature.TORCH_TYPES[output.dtype]
        )
        for output in outputs.values()
    ]


class _Sizes:
    """Carries sizes between torch's symbols and ours."""

    def __init__(self) -> None:
        self.known: dict[sympy.Expr, torch.SymInt] = {}

    def to_rule(self, size: Any) -> Any:
        if isinstance(size, int):
            return size
        self.known[name := symbol(str(size))] = size
        return name

    def to_torch(self, size: Any) -> Any:
        match size:
            case int() | sympy.Integer():
                return int(size)
            case sympy.Symbol():
                if size not in self.known:  # It depends on data.
                    self.known[size] = torch.library.get_ctx().new_dynamic_size()
                return self.known[size]
            case sympy.Add():
                return sum(map(self.to_torch, size.args))
            case sympy.floor():
                return self.to_torch(size.args[0])
        numerator, denominator = size.as_numer_denom()
        return math.prod(map(self.to_torch, numerator.as_ordered_factors())) // self.to_torch(denominator)

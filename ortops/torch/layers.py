"""An `nn.Module` for each operator, under the operator's name.

>>> pool = DeformablePSRoiPool(pooled_height=7, pooled_width=7, spatial_scale=1 / 16)
>>> pooled = pool(features, rois, trans=offsets)
"""

from typing import Any, ClassVar

import torch

from ortops import ops
from ortops.torch import library, signature


class Layer(torch.nn.Module):
    """Takes the operator's attributes, which stay open to change. `forward` takes its inputs."""

    declaration: ClassVar[signature.Declaration]

    def __init__(self, **attributes: Any) -> None:
        super().__init__()
        inputs = [spec.name for spec in self.declaration.input_specs]
        checked = signature.build(self.declaration, inputs, attributes)
        for spec in self.declaration.attribute_specs:
            setattr(self, spec.name, getattr(checked, spec.name))

    def attributes(self) -> dict[str, Any]:
        return {spec.name: getattr(self, spec.name) for spec in self.declaration.attribute_specs}

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        outputs = library.torch_op(self.declaration)(*inputs, **named_inputs, **self.attributes())
        # Further outputs of a differentiable operator are there for its gradient.
        return outputs[0] if type(outputs) is tuple and signature.gradient_of(self.declaration) else outputs

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name}={value!r}" for name, value in self.attributes().items() if value is not None
        )


_LAYERS = {
    name: type(name, (Layer,), {"declaration": each, "__doc__": each.__doc__, "__module__": __name__})
    for name, each in ops.OPERATORS.items()
    if not signature.is_gradient(each)
}
__all__ = list(_LAYERS)


def __getattr__(name: str) -> type[Layer]:
    if name not in _LAYERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _LAYERS[name]


def __dir__() -> list[str]:
    return __all__

"""Makes a module traceable for the length of an export, and leaves it as it was."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torchvision.ops import MultiScaleRoIAlign

from ortops.exporters.torch import detectors, functions, hugging_face, keypoints, private, pyramid
from ortops.exporters.torch.tensor_methods import TensorMethods


@contextmanager
def exportable(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
) -> Iterator[None]:
    """Within it, the module is in eval mode, and functions that no table can translate call our operators.

    Those functions change for the whole process, so no other thread should be using them.
    """
    with evaluating(module), ExitStack() as stack:
        if any(isinstance(part, MultiScaleRoIAlign) and part.scales is None for part in module.modules()):
            run(module, args, kwargs)  # A pooler finds its scales from sizes that a trace does not know.
        pyramid.prepare(module)
        stand_ins = functions.STAND_INS | pyramid.STAND_INS | detectors.STAND_INS
        stand_ins |= keypoints.STAND_INS | hugging_face.stand_ins()
        for function, stand_in in stand_ins.items():
            stack.enter_context(_redirected(function, stand_in))
        stack.enter_context(_in_forward(module, TensorMethods()))
        stack.enter_context(private.guards_on_sizes())
        stack.enter_context(private.broadcasting_slices())
        yield


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Within it the module is in eval mode. Afterwards all its attributes are as before."""
    with _restoring(module.modules()):
        module.eval()
        yield


def run(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
    """An ordinary run that changes no input, buffer or attribute, except that poolers keep their scales."""
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    args, kwargs = private.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    parts = (part for part in module.modules() if not isinstance(part, MultiScaleRoIAlign))
    with _restoring(parts), torch.no_grad():
        return torch.func.functional_call(module, buffers, args, kwargs)


@contextmanager
def _restoring(parts: Iterable[torch.nn.Module]) -> Iterator[None]:
    with ExitStack() as stack:
        for part in parts:
            stack.callback(setattr, part, "__dict__", vars(part))
            part.__dict__ = vars(part).copy()
        yield


@contextmanager
def _in_forward(module: torch.nn.Module, mode: Any) -> Iterator[None]:
    """Enters `mode` while the module runs, so that it sees each call before torch's own tracer does."""

    def enter(*_: Any) -> None:
        mode.__enter__()

    def leave(*_: Any) -> None:
        mode.__exit__(None, None, None)

    with (
        module.register_forward_pre_hook(enter, prepend=True),
        module.register_forward_hook(leave, always_call=True),
    ):
        yield


def _call_stand_in(*args: Any, _stand_in: Callable[..., Any], **kwargs: Any) -> Any:
    return _stand_in(*args, **kwargs)


@contextmanager
def _redirected(function: Any, stand_in: Any) -> Iterator[None]:
    """Changes the function object itself, since a user's code may have imported it by name."""
    original = function.__code__, function.__kwdefaults__
    function.__code__, function.__kwdefaults__ = _call_stand_in.__code__, {"_stand_in": stand_in}
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = original

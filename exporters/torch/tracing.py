"""Makes a module traceable for the length of an export, and leaves it as it was."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from ortops.exporters.torch import detectors, functions, pyramid


@contextmanager
def exportable(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
) -> Iterator[None]:
    """Within it, the module is in eval mode, and functions that no table can translate call our operators.

    Those functions change for the whole process, so no other thread should be using them.
    """
    with ExitStack() as stack:
        for part in module.modules():
            stack.callback(setattr, part, "__dict__", vars(part))
            part.__dict__ = vars(part).copy()
        module.eval()
        pyramid.prepare(module, args, kwargs)
        for function, stand_in in (functions.STAND_INS | pyramid.STAND_INS | detectors.STAND_INS).items():
            stack.enter_context(_redirected(function, stand_in))
        # A size that the trace has fixed must be a number in the model too. torch would leave it a symbol.
        stack.enter_context(
            mock.patch("torch.onnx._flags.PREFER_DEFERRED_RUNTIME_ASSERTS_OVER_GUARDS", False)
        )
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

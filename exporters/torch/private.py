"""Every use of a private name of torch or torchvision. After an upgrade of either, look here first."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.onnx._internal.exporter import _capture_strategies, _fx_passes
from torch.utils._pytree import tree_leaves, tree_leaves_with_path, tree_map_only
from torchvision.models.detection import _utils, transform
from torchvision.transforms import functional as transforms

from ortops.exporters.torch.assumptions import (
    Assumption,
    BatchWasFixed,
    fixes_at_one,
    is_always_one,
    is_general_case,
    is_size_one,
)

__all__ = ["tree_leaves", "tree_leaves_with_path", "tree_map_only"]

# Tells the trace a fact about sizes that it cannot derive.
assume = torch._check


def require(condition: Any) -> None:
    """Like `assume`, for what may turn out false: the model will check it."""
    torch._check(condition)


# What the stand-ins and translations replace.
shape_as_tensor = torch._shape_as_tensor
is_all_true = torch.ops.aten._is_all_true.default
resize_image_and_masks = transform._resize_image_and_masks
decode_boxes = _utils.BoxCoder.decode
topk_min = _utils._topk_min
resized_size = transforms._compute_resized_output_size

# Nodes whose first argument must be true. torch's exporter drops them.
SIZE_ASSERTION = torch.ops.aten._assert_scalar.default
TENSOR_ASSERTIONS = torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg

_TORCH = f"{Path(torch.__file__).parent}{os.sep}"
_TRANSFORMS = f"{Path(transforms.__file__).parent}{os.sep}"
_EXPORTER = f"{Path(__file__).parent}{os.sep}"


def expression_of(size: Any) -> sympy.Basic:
    """The formula behind a number of the trace."""
    return size.node.expr if hasattr(size, "node") else sympy.sympify(size)


@contextmanager
def tracing_once() -> Iterator[None]:
    """After a failure torch would trace again with Dynamo, which sees neither stand-ins nor checks."""
    strategies = (_capture_strategies.TorchExportNonStrictStrategy,)
    with (
        mock.patch.object(_capture_strategies, "CAPTURE_STRATEGIES", strategies),
        # Nor need it state every guard again while it decomposes the trace.
        mock.patch("torch.export._unlift._ok_to_generate_guards_fn", lambda: False),
    ):
        yield


@contextmanager
def guards_on_sizes() -> Iterator[None]:
    """Makes what the trace assumes about input sizes known at once, and not as assertions in its graph."""
    with mock.patch("torch.onnx._flags.PREFER_DEFERRED_RUNTIME_ASSERTS_OVER_GUARDS", False):
        yield


@contextmanager
def broadcasting_slices() -> Iterator[None]:
    """Lets `x[:, -1:]` broadcast. torch cannot prove that its size is 1, since `x` might be empty."""
    prove = symbolic_shapes._static_eval_sym_bool

    def instead(question: torch.SymBool) -> bool | None:
        answer = prove(question)
        return True if answer is None and is_always_one(question.node.expr) else answer

    with mock.patch.object(symbolic_shapes, prove.__name__, instead):
        yield


@contextmanager
def editing_the_graph(edit: Callable[[torch.fx.Graph], None]) -> Iterator[None]:
    """Calls `edit` on the final FX graph, with its assertions, just before it is translated."""
    assertions = (SIZE_ASSERTION, *TENSOR_ASSERTIONS)
    remove_assertions = _fx_passes.remove_assertion_nodes

    def instead(graph_module: torch.fx.GraphModule) -> torch.fx.GraphModule:
        edit(graph_module.graph)
        assert not any(node.target in assertions for node in graph_module.graph.nodes)
        with mock.patch.object(graph_module, "recompile"):  # The edited graph is no longer Python.
            return remove_assertions(graph_module)

    with mock.patch.object(_fx_passes, "remove_assertion_nodes", instead):
        yield


class AssumptionRecorder:
    """Notes each guard of a trace with its cause, and keeps operators from guarding on their shortcuts."""

    def __init__(self, *, avoids_shortcuts: bool = False, stops_at_one: bool = False) -> None:
        """With `stops_at_one` the trace ends, to save time, as soon as an operator fixes a size at 1."""
        self._avoids_shortcuts, self._stops_at_one = avoids_shortcuts, stops_at_one
        self._recorded: list[tuple[ShapeEnv, sympy.Basic, str | None, bool]] = []

    @property
    def assumptions(self) -> list[Assumption]:
        # A fact that has fixed its size is kept as it was stated, to tell the user why.
        return [
            Assumption(now if (now := env.replace(formula)).free_symbols else formula, line, is_required)
            for env, formula, line, is_required in self._recorded
        ]

    @contextmanager
    def recording(self) -> Iterator[None]:
        evaluate, defer = ShapeEnv.evaluate_expr, ShapeEnv.guard_or_defer_runtime_assert
        with mock.patch.multiple(
            ShapeEnv,
            evaluate_expr=lambda *args, **kwargs: self._evaluate(evaluate, *args, **kwargs),
            guard_or_defer_runtime_assert=lambda *args, **kwargs: self._defer(defer, *args, **kwargs),
        ):
            yield

    def _evaluate(
        self, evaluate: Any, env: ShapeEnv, formula: sympy.Basic, hint: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        caller, is_required = _caller()
        line, known = _line_of(caller), len(env.guards)
        if isinstance(formula, sympy.Eq) and _is_torchvisions_resize(caller.f_code):
            return sympy.false  # It would skip a resize to the same size, which changes nothing.
        if is_always_one(formula) and not line:
            return sympy.true
        if not (line or is_required):
            if _asks_about_memory(caller) or is_general_case(formula, hint):
                # The guard must not even be kept: torch would settle the module's own `if`s with it.
                with env.suppress_guards():
                    return evaluate(env, formula, hint, *args, **kwargs)
            if self._avoids_shortcuts and is_size_one(formula, hint):
                return sympy.sympify(not hint)
        result = evaluate(env, formula, hint, *args, **kwargs)
        self._recorded += [(env, each.expr, line, is_required) for each in env.guards[known:]]
        if self._stops_at_one and not line and any(fixes_at_one(each.expr) for each in env.guards[known:]):
            raise BatchWasFixed
        return result

    def _defer(self, defer: Any, env: ShapeEnv, formula: sympy.Basic, *args: Any, **kwargs: Any) -> Any:
        """A condition on a size that depends on values. Those that our stand-ins `assume` always hold."""
        known = env.num_deferred_runtime_asserts
        result = defer(env, formula, *args, **kwargs)
        if env.num_deferred_runtime_asserts > known:
            caller, _ = _caller()
            is_ours = caller.f_code.co_filename.startswith(_EXPORTER)
            if (line := _line_of(caller)) and (not is_ours or caller.f_code is require.__code__):
                self._recorded.append((env, formula, line, True))
        return result


# torch's functions that choose a layout in memory. A model has none, so their questions do not matter.
_ABOUT_MEMORY = re.compile(
    "^conv$|meta_copy_|stride|contiguous|memory_format|channels_last|overlapping|physical_perm"
)
# The files between a question about a size and its answer.
_MESSENGERS = {__file__, torch.__file__} | {
    str(Path(_TORCH, "fx", "experimental", f"{name}.py"))
    for name in ("symbolic_shapes", "sym_node", "recording")
}


def _asks_about_memory(frame: FrameType) -> bool:
    """A question from C++ shows only as a wrapper's, so the function that calls it counts too."""
    return any(_ABOUT_MEMORY.search(each.f_code.co_qualname) for each in (frame, frame.f_back) if each)


def _is_torchvisions_resize(code: CodeType) -> bool:
    return code.co_name in ("resize", "resize_image") and code.co_filename.startswith(_TRANSFORMS)


def _caller() -> tuple[FrameType, bool]:
    """The code that asks about a size, and whether it insists on a yes."""
    frame, insists = sys._getframe(), False
    while frame.f_back and frame.f_code.co_filename in _MESSENGERS and frame.f_code is not require.__code__:
        insists |= frame.f_code.co_name == "expect_true"
        frame = frame.f_back
    return frame, insists


def _line_of(frame: FrameType) -> str | None:
    """None within torch's operators. For a stand-in of ours, the line that calls it."""
    if frame.f_code.co_name == "__torch_function__" or frame.f_code.co_filename.startswith(_TORCH):
        return None
    while frame.f_back and frame.f_code.co_filename.startswith((_TORCH, _EXPORTER)):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"


def output_paths(program: Any) -> list[tuple[Any, ...]]:
    """For each leaf of what the module returns, the keys and positions that lead to it."""
    structure = program.exported_program.call_spec.out_spec
    return [path for path, _ in tree_leaves_with_path(structure.unflatten(range(structure.num_leaves)))]


def specification_of_each_input(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> list[tuple[torch.Tensor, Any]]:
    """Pairs each input tensor with its entry in `dynamic_shapes`."""
    pairs = []
    inputs: Any = torch.export.dynamic_shapes._combine_args(module, args, kwargs)
    if isinstance(dynamic_shapes, list | tuple):
        inputs = type(dynamic_shapes)(inputs.values())
    torch.export.dynamic_shapes._tree_map_with_path(
        lambda _, tensor, entry: pairs.append((tensor, entry)), inputs, dynamic_shapes, tree_name="inputs"
    )
    return [(tensor, entry) for tensor, entry in pairs if torch.is_tensor(tensor)]

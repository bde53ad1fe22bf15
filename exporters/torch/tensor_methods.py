"""Stand-ins for torch's own functions that would fix a size, or whose translation would be wrong."""

import operator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ortops.errors import OrtopsError
from ortops.exporters.torch import private, resizing


def _shape_as_tensor(input: Tensor) -> Tensor:
    return torch.tensor(list(input.shape), dtype=torch.int64)


def _as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """Only `torch.tensor` keeps the sizes in a list dynamic."""
    if any(isinstance(leaf, torch.SymInt | torch.SymFloat) for leaf in _leaves(data)):
        return torch.tensor(_as_lists(data), dtype=dtype, device=device)
    return torch.as_tensor(data, dtype=dtype, device=device)


def _new_tensor(input: Tensor, data: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    return _as_tensor(data, dtype or input.dtype, device or input.device).clone()


def _leaves(data: Any) -> list[Any]:
    return [leaf for each in data for leaf in _leaves(each)] if isinstance(data, list | tuple) else [data]


def _as_lists(data: Any) -> Any:
    return [_as_lists(each) for each in data] if isinstance(data, list | tuple) else data


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    if not (isinstance(steps, torch.SymInt) and dtype.is_floating_point):
        return torch.linspace(start, end, steps, dtype=dtype, **options)
    wide = torch.promote_types(dtype, torch.float32)
    step = (end - start) / torch.sym_max(steps - 1, 1)
    return (torch.arange(steps, **options).to(wide) * step + start).to(dtype)


def _repeat_interleave(input: Tensor, repeats: Any = None, dim: int | None = None, **options: Any) -> Tensor:
    """torch's exporter repeats the wrong axis when the count is a dynamic size."""
    if repeats is None:
        return torch.repeat_interleave(input, **options)
    if not isinstance(repeats, torch.SymInt):
        return torch.repeat_interleave(input, repeats, dim, **options)
    input, axis = (input.flatten(), 0) if dim is None else (input, dim % input.ndim)
    shape = (*input.shape[: axis + 1], repeats, *input.shape[axis + 1 :])
    return input.unsqueeze(axis + 1).expand(shape).flatten(axis, axis + 1).clone()


def _split(tensor: Tensor, split_size_or_sections: Any = None, dim: int = 0, split_size: Any = None) -> Any:
    """torch's optimizer fails on pieces of one dynamic length, so each piece gets its own."""
    step = split_size_or_sections if split_size is None else split_size
    if not isinstance(step, torch.SymInt):
        return tensor.split(step, dim)
    length, count = tensor.shape[dim], 1
    while count * step < length:
        count += 1
    return tensor.split([step] * (count - 1) + [length - (count - 1) * step], dim)


def _chunk(input: Tensor, chunks: int, dim: int = 0, axis: int | None = None) -> Any:
    dim = dim if axis is None else axis
    if not isinstance(length := input.shape[dim], torch.SymInt):
        return input.chunk(chunks, dim)
    return _split(input, (length + chunks - 1) // chunks, dim)


def _roll(input: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    """torch's exporter takes only fixed shifts."""
    if not any(isinstance(shift, torch.SymInt) for shift in _leaves(shifts)):
        return torch.roll(input, shifts, dims)
    if not _leaves(dims):
        return _roll(input.flatten(), shifts, 0).view(input.shape)
    for shift, dim in zip(_leaves(shifts), _leaves(dims), strict=True):
        length = input.shape[dim]
        places = _remainder(torch.remainder, torch.arange(length, device=input.device) - shift, length)
        input = input.index_select(dim, places)
    return input


def _remainder(function: Any, input: Any, other: Any, **options: Any) -> Tensor:
    """torch's exporter fails on `index % width` unless the dynamic width is a tensor."""
    if isinstance(other, torch.SymInt):
        other = torch.scalar_tensor(other, dtype=torch.int64, device=input.device)
    return function(input, other, **options)


def _attention(*args: Any, **kwargs: Any) -> Tensor:
    """Pins the result's layout. torch traces twice, and a `view` fails if the two kernels differ."""
    result = functional.scaled_dot_product_attention(*args, **kwargs)
    if result.ndim == 4 and statically_known_true(result.stride(1) == result.shape[3]):
        return result.transpose(1, 2).clone(memory_format=torch.contiguous_format).transpose(1, 2)
    return result.clone(memory_format=torch.contiguous_format)


def _unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A loop over a tensor fixes its size. Asking for the number here records the line that loops."""
    operator.index(input.shape[dim])
    return input.unbind(dim)


def _squeeze(input: Tensor, dim: Any = None, axis: Any = None) -> Tensor:
    """The trace would take it for granted that no dynamic size is 1. Asking makes that a known assumption."""
    chosen = axis if dim is None else dim
    axes = range(input.ndim) if chosen is None else chosen if isinstance(chosen, list | tuple) else [chosen]
    for index in sorted({each % input.ndim for each in axes} if input.ndim else (), reverse=True):
        size = input.shape[index]
        if not isinstance(size, int) and has_free_unbacked_symbols(size):
            private.require(size != 1)  # It depends on values, so only a run can tell.
        elif size == 1:
            input = input.squeeze(index) if isinstance(size, int) else input.select(index, 0)
    return input


def _as_strided(input: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Tensor:
    """A model has no strides, and its translation reads a tensor as if it were contiguous."""
    if storage_offset is None and len(size) == input.ndim:
        old_and_new = zip(input.shape, input.stride(), size, stride, strict=True)
        if all(
            statically_known_true(length == new_length)
            and (statically_known_true(step == new_step) or length == 1)
            for length, step, new_length, new_step in old_and_new
        ):
            return input
    if not (input.is_contiguous() and input.storage_offset() == 0):
        raise OrtopsError("as_strided can be exported only on a contiguous tensor that starts its storage")
    return input.as_strided(size, stride, storage_offset)


class TensorMethods(TorchFunctionMode):
    """Within it, the stand-ins take the place of torch's functions."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _STAND_INS.get(function, function)(*args, **kwargs or {})


_STAND_INS: dict[Any, Any] = {
    private.shape_as_tensor: _shape_as_tensor,
    torch.as_tensor: _as_tensor,
    Tensor.new_tensor: _new_tensor,
    functional.interpolate: resizing.interpolate,
    functional.scaled_dot_product_attention: _attention,
    torch.linspace: _linspace,
    **dict.fromkeys([torch.repeat_interleave, Tensor.repeat_interleave], _repeat_interleave),
    **dict.fromkeys([torch.split, Tensor.split], _split),
    **dict.fromkeys([torch.chunk, Tensor.chunk], _chunk),
    **dict.fromkeys([torch.roll, Tensor.roll], _roll),
    **{
        each: partial(_remainder, each)
        for each in (torch.remainder, Tensor.remainder, Tensor.remainder_, Tensor.__mod__, Tensor.__imod__)
    },
    **dict.fromkeys([torch.unbind, Tensor.unbind], _unbind),
    **dict.fromkeys([torch.squeeze, Tensor.squeeze], _squeeze),
    **dict.fromkeys([torch.as_strided, Tensor.as_strided], _as_strided),
}

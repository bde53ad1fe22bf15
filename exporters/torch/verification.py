"""Runs an exported model beside its module, on the example and on other sizes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from ortops.errors import OrtopsError
from ortops.exporters.torch.assumptions import Values
from ortops.exporters.torch.comparison import Reference, differences
from ortops.exporters.torch.sizes import Sizes
from ortops.runtime.opening import open_session
from ortops.runtime.session import CPU


def verify(model: onnx.ModelProto, reference: Reference, example: Sequence[Tensor], sizes: Sizes) -> None:
    """Raises an `OrtopsError` unless the model gives what `reference` does."""
    run_model = _runner(model)
    _compare(model, run_model, reference, example, reference(example), "on the example")
    for attempts in _other_sizes(sizes, example):
        for values in attempts:
            inputs = _resized(example, sizes.shapes(values))
            try:
                expected = reference(inputs)
            except Exception:  # The module has rules of its own for its inputs.
                continue
            shapes = (
                f"{value.name} {list(each.shape)}"
                for value, each in zip(model.graph.input, inputs, strict=False)
            )
            _compare(model, run_model, reference, inputs, expected, f"on {', '.join(shapes)}")
            break


def _runner(model: onnx.ModelProto) -> Callable[[Sequence[Tensor]], list[Any]]:
    title = "the model on the CPU, to compare it with the module (verify=False leaves that out)"
    session = open_session(model, title, provider=CPU, threads=torch.get_num_threads(), optimize=False)

    def run(inputs: Sequence[Tensor]) -> list[Any]:
        arrays = (torch.view_as_real(each) if each.is_complex() else each for each in inputs)
        feeds = {
            value.name: each.numpy(force=True) for value, each in zip(model.graph.input, arrays, strict=True)
        }
        return session.run(None, feeds)

    return run


def _compare(
    model: onnx.ModelProto,
    run_model: Callable[[Sequence[Tensor]], list[Any]],
    reference: Reference,
    inputs: Sequence[Tensor],
    expected: list[np.ndarray],
    where: str,
) -> None:
    try:
        got = run_model(inputs)
    except Exception as error:
        raise OrtopsError(f"the model fails {where}, where the module does not: {error}") from error
    if found := differences(got, expected, lambda: reference(inputs)):
        named = [f"{model.graph.output[index].name}: {text}" for index, text in found.items()]
        raise OrtopsError(f"the model differs from the module {where}: {'; '.join(named[:3])}")


def _other_sizes(sizes: Sizes, example: Sequence[Tensor]) -> Iterator[list[Values]]:
    """For each run, the sizes to try until the module accepts some.

    Neighbouring axes move in opposite directions, so that a wide image becomes both wider and tall.
    """
    seen: list[Values] = [sizes.example]
    for directions in ((1, -1), (-1, 1)):
        attempts = [_moved(sizes, example, each) for each in (directions, (1,))]
        # At the least, one axis at a time.
        attempts += filter(
            None, (sizes.moved(sizes.example, each, 1) for each in sizes.groups[:: directions[0]])
        )
        if attempts[0] not in seen:
            yield [values for values in attempts if values not in seen]
        seen.append(attempts[0])


def _moved(sizes: Sizes, example: Sequence[Tensor], directions: Sequence[int]) -> Values:
    values: Values = sizes.example
    for group, direction in zip(sizes.groups, cycle(directions)):
        candidates = filter(None, (sizes.moved(values, group, each) for each in (direction, -direction)))
        values = next(
            (each for each in candidates if not _may_cut_off_an_index(sizes, each, example)), values
        )
    return values


def _may_cut_off_an_index(sizes: Sizes, values: Values, example: Sequence[Tensor]) -> bool:
    """Whether an input may refer to a part of another that is gone. torchvision would read out of bounds."""
    return any(
        bool(((other >= length) & (other < example[position].shape[axis]) & (other % 1 == 0)).any())
        for (position, axis), length in sizes.shapes(values).items()
        if length < example[position].shape[axis]
        for index, other in enumerate(example)
        if index != position and other.dtype is not torch.bool and not _is_a_signal(other)
    )


def _is_a_signal(tensor: Tensor) -> bool:
    """Images and feature maps, as opposed to indices, masks and tables of boxes."""
    return tensor.is_complex() or (tensor.is_floating_point() and tensor.ndim >= 3)


def _resized(example: Sequence[Tensor], lengths: dict[tuple[int, int], int]) -> list[Tensor]:
    """The example stretched to other sizes, so that its values keep their meaning."""
    generator = torch.Generator().manual_seed(0)
    inputs = []
    for position, tensor in enumerate(example):
        shape = [lengths[position, axis] for axis in range(tensor.ndim)]
        if not tensor.numel():
            tensor = tensor.new_zeros(shape)
        for axis, length in enumerate(shape):
            if length != tensor.shape[axis]:
                sources = torch.linspace(0, tensor.shape[axis] - 1, length, dtype=torch.float64).round()
                tensor = tensor.index_select(axis, sources.long().to(tensor.device))
        if _is_a_signal(tensor) and tensor.numel() and not tensor.is_complex():
            # Grain makes the copies differ, and gives a blank example something to show.
            spread = float(tensor.nan_to_num(0, 0, 0).double().std(correction=0)) / 4 or 0.25
            tensor = tensor + (spread * torch.rand(shape, generator=generator)).to(tensor)
        inputs.append(tensor)
    return inputs

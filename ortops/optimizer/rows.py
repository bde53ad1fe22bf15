"""The ways in which exporters spell the choice of rows and columns of a matrix."""

import onnx_ir as ir

from ortops.graph.matching import (
    VIEWS,
    axis,
    constant,
    cut,
    expect,
    fixed,
    made_by,
    operand,
    producer,
    rank,
    scalar,
    shape,
    size,
)


def columns(value: ir.Value) -> tuple[ir.Value, list[int]]:
    """The matrix from which `value` was cut, and which of its columns it holds."""
    while made_by(value, "Squeeze") or (made_by(value, "Reshape") and rank(value) == 1):
        value = operand(producer(value, *VIEWS))
        expect(shape(value)[1:] == (1,))
    node = producer(value, "Gather", "Slice")
    matrix = operand(node)
    expect(rank(matrix) == 2)
    every = range(fixed(shape(matrix)[1]))
    if node.op_type == "Slice":
        along, start, end = cut(node)
        expect(along == 1)
        return matrix, list(every[scalar(start) : scalar(end)])
    indices = constant(operand(node, 1))
    expect(axis(node, matrix) == 1 and indices.ndim <= 1)
    expect(((-len(every) <= indices) & (indices < len(every))).all())
    return matrix, [every[index] for index in indices.ravel()]


def column(value: ir.Value) -> tuple[ir.Value, int]:
    """The matrix and the index of a vector `matrix[:, index]`."""
    matrix, indices = columns(value)
    expect(rank(value) == 1 and len(indices) == 1)
    return matrix, indices[0]


def mask_of(places: ir.Value) -> ir.Value:
    """The vector whose true elements `places` lists, in some shape."""
    while not made_by(places, "NonZero"):
        # A matrix of one row or one column keeps its order through each of these.
        node = producer(places, "Transpose", "Split", "Gather", *VIEWS)
        places = operand(node)
        if node.op_type == "Transpose":
            expect(made_by(places, "NonZero"))
        elif node.op_type == "Split":
            expect(len(node.outputs) == 1)
        elif node.op_type == "Gather":
            expect(size(places, axis(node, places)) == 1 and scalar(operand(node, 1)) == 0)
    mask = operand(producer(places, "NonZero"))
    expect(rank(mask) == 1)
    return mask


def taken_rows(value: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The data and the indices of `data[indices]`, one index for each row."""
    node = producer(value, "Gather", "GatherND")
    data, indices = operand(node), operand(node, 1)
    if node.op_type == "Gather":
        expect(axis(node, data) == 0 and rank(indices) == 1)
    else:
        expect(not node.attributes.get_int("batch_dims") and shape(indices)[1:] == (1,))
    return data, indices


def masked_rows(value: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The data and the mask of `data[mask]`."""
    data, indices = taken_rows(value)
    return data, mask_of(indices)


def scattered_rows(node: ir.Node) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The data, indices and updates of `data[indices] = updates`. There is one index for each row."""
    data, indices, updates = (operand(node, index) for index in range(3))
    expect(node.attributes.get_string("reduction", "none") == "none")
    if node.op_type == "ScatterND":
        expect(shape(indices)[1:] == (1,))
        return data, indices, updates
    indices = operand(producer(indices, "Expand"))
    expect(axis(node, data) == 0 and shape(updates)[1:] == shape(data)[1:])
    expect(shape(indices) == (size(updates, 0), *[1] * (rank(data) - 1)))
    return data, indices, updates

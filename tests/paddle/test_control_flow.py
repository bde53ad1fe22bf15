"""Shapes of control flow that Paddle's older tracers saved, and that the present ones do not."""

import numpy as np
import pytest

from ortops import OrtopsError
from ortops.exporters.paddle.control_flow import common_type
from ortops.exporters.paddle.exporting import convert
from ortops.exporters.paddle.values import Type
from ortops.optimizer.options import Options
from ortops.paddle_format.legacy import join_branches
from ortops.paddle_format.program import IF, WHILE, Declared, Op, Program, control, copy
from support.paddle_models import op_types, session

X = np.float32([[1, 2], [3, 4], [5, 6]])


def op(op_type, output, *inputs, **attributes):
    return Op(
        op_type,
        {slot: [name] for slot, name in zip("XY", inputs, strict=False)},
        {"Out": [output]},
        attributes,
    )


def full(output, shape, value, dtype=5):
    return op("fill_constant", output, shape=shape, value=value, dtype=dtype)


def exported(ops, types=()):
    types = {"x": Declared(5, (None, 2)), "flag": Declared(0, (1,)), **dict(types)}
    program = Program(True, join_branches(ops), {"x": "x", "flag": "flag"}, [("y", "y")], {}, types)
    return convert(program, {}, Options())


def results(model):
    return [
        session(model).run(None, {"x": X, "flag": np.array([flag])})[0].tolist() for flag in (True, False)
    ]


def if_else(*between):
    return [
        control(IF, "flag", [full("a", [1, 1, 1], -1)], []),
        op("logical_not", "other", "flag"),
        *between,
        control(IF, "other", [op("scale", "b", "x", scale=2)], []),
        op("cast", "mask", "flag", out_dtype=2),
        control(IF, "mask", [copy("a", "y")], [copy("b", "y")]),
    ]


def test_a_placeholder_takes_the_rank_of_the_other_branch():
    model = exported(if_else())
    assert op_types(model).count("If") == 1
    assert results(model) == [[[-1]], (X * 2).tolist()]


def test_branches_that_cannot_be_joined():
    model = exported(if_else(op("relu", "x", "x")))
    assert op_types(model).count("If") == 3
    assert results(model) == [[[-1]], (X * 2).tolist()]


def test_a_branch_that_changes_its_own_condition_is_not_joined():
    first = control(IF, "flag", [full("flag", [1], 0, dtype=0), op("scale", "y", "y", scale=2)], [])
    second = control(IF, "flag", [op("scale", "y", "y", scale=10)], [])
    assert results(exported([copy("x", "y"), first, second])) == [(X * 2).tolist(), X.tolist()]


def test_scalars_have_one_element_where_the_file_says_so():
    total = op("reduce_sum", "total", "x", reduce_all=True)
    joined = Op("concat", {"X": ["total", "total"]}, {"Out": ["y"]}, {"axis": 0})
    assert results(exported([total, joined], {"total": Declared(5, (1,))}))[0] == [21, 21]


def test_a_loop_variable_that_starts_unset():
    unset = op("assign_value", "y", shape=[1], dtype=5, values=[1.77113e27])
    body = [op("cast", "y", "x", out_dtype=3), op("logical_not", "flag", "flag")]
    assert results(exported([unset, control(WHILE, "flag", body)])) == [X.tolist(), []]


def test_paths_that_disagree_are_refused():
    arms = [copy("x", "y")], [op("cast", "y", "x", out_dtype=3)]
    with pytest.raises(OrtopsError, match="if: a variable holds float32 of rank 2 on one path, int64"):
        exported([control(IF, "flag", *arms)])
    with pytest.raises(OrtopsError, match="never changes its condition"):
        exported([control(WHILE, "flag", [copy("x", "y")])])


def test_only_equal_sizes_survive_a_merge():
    first, second = Type(np.dtype("int32"), ("n", 4, 2)), Type(np.dtype("int64"), ("n", "m", 2))
    assert common_type(first, second) == Type(np.dtype("int64"), ("n", None, 2))

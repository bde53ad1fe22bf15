"""What must hold for each operator on CUDA, beyond the tests that it shares with the CPU."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from ortops import ops
from support.calls import Backend, assert_same, call
from support.cuda import Bound
from support.strategies import all_calls, normal
from support.strategies.roi import random_boxes

# By the declarations, so that an operator without a strategy fails here.
every_operator = pytest.mark.parametrize(
    "op", [name for name, operator in ops.OPERATORS.items() if "cuda" in operator.devices]
)
fewer = settings(max_examples=settings().max_examples // 3)

SIZED_BY_DATA = {"MultiClassNms", "MatrixNms", "GenerateProposals", "GreedyNms"}


def in_float16(example, variables):
    """The call with the float inputs of some type variables narrowed."""
    changes = {}
    for spec in ops.OPERATORS[example.op].input_specs:
        value = example.inputs.get(spec.name)
        if value is not None and spec.types in variables:
            changes[spec.name] = list(map(narrowed, value)) if spec.variadic else narrowed(value)
    return example.but(**changes)


def narrowed(array):
    return array.astype(np.float16) if array.dtype == np.float32 else array


def type_choices(op):
    """Each way to make at least one of the operator's type variables float16."""
    variables = dict.fromkeys(spec.types for spec in ops.OPERATORS[op].input_specs)
    variables = [variable for variable in variables if TensorProto.FLOAT16 in variable.members]
    return [choice for n in range(len(variables)) for choice in itertools.combinations(variables, n + 1)]


def assert_as_on_cpu(got, example):
    """A float16 result may differ by one step, where the float32 ones lie either side of a tie."""
    for actual, wanted in zip(got, Backend().run(example), strict=True):
        assert_same([actual], [wanted], 2**-10 if wanted.dtype == np.float16 else 1e-4, 1e-4)


@every_operator
@fewer
@given(data=st.data())
def test_float16_equals_the_cpu(backend, op, data):
    example = in_float16(data.draw(all_calls()[op]), data.draw(st.sampled_from(type_choices(op))))
    assert_as_on_cpu(backend.run(example), example)


@every_operator
@fewer
@given(data=st.data())
def test_callers_buffers_at_odd_addresses(op, data):
    """Where the operator allows, the run is a replayed graph, which fails if a kernel waits."""
    example = in_float16(data.draw(all_calls()[op]), data.draw(st.sampled_from([(), *type_choices(op)])))
    outputs = Backend().run(example)
    assume(any(output.size for output in outputs))
    capturable = op not in SIZED_BY_DATA
    bound = Bound(example.model(), example.feeds, outputs, offset=1, graph=capturable)
    if capturable:
        bound.capture()
        bound.replay()
    else:
        bound.run()
    assert_as_on_cpu(bound.read(), example)


def halves(*shape):
    return np.float16(normal(np.random.default_rng(shape), *shape))


@pytest.mark.parametrize(
    "example",
    [
        call("RoiPool", x=halves(1, 9, 3, 3), rois=abs(halves(5, 4)) * 2, pooled_height=2),
        call("CrossMapNorm", x=halves(2, 20, 15), size=9, alpha=0.1),
        call("CrossMapNormGrad", x=halves(2, 20, 15), dy=halves(2, 20, 15), size=9, alpha=0.1),
        call("CropTensorGrad", x=halves(4, 24), dy=halves(2, 8), shape=[2, 8], offsets=[1, 8]),
        call("CropTensorGrad", x=halves(200, 24), dy=halves(2, 8), shape=[2, 8], offsets=[1, 8]),
    ],
    ids=lambda example: example.op,
)
def test_kernels_that_random_calls_seldom_reach(backend, example):
    assert_as_on_cpu(backend.run(example), example)


def test_a_block_reduces_one_list_after_another(backend):
    """More classes than the emulated card gets blocks, each with more survivors than a warp has lanes."""
    rng = np.random.default_rng(0)
    boxes = random_boxes(rng, 100, 50, 50)[None]
    example = call(
        "MultiClassNms", boxes=boxes, scores=normal(rng, 1, 70, 100), nms_threshold=1.0, keep_top_k=3000
    )
    assert_as_on_cpu(backend.run(example), example)

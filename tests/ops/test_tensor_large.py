"""More than 2^31 elements. The inputs are untouched zeros, so only outputs take memory: 9 GB at most."""

import numpy as np
import pytest

from support.calls import call

pytestmark = pytest.mark.slow

SHAPE = (2**15 + 1, 2, 2**15)


@pytest.fixture
def x(backend):
    if backend.emulated:
        pytest.skip("emulating this size would take hours")
    array = np.zeros(SHAPE, np.float32)
    array[-1, :, -3:] = [[1, 2, 3], [6, 5, 4]]
    return array


@pytest.mark.parametrize("axes", [[0], [0, 2], [0, 1, 2]])
def test_reduce(backend, x, axes):
    backend.check(call("Reduce", x=x, axes=axes), [x[-1:].sum(tuple(axes))], 0, 0)


def test_crop(backend, x):
    [y] = backend.check(call("CropTensor", x=x, offsets=[2**15, 0, 5]), [x[-1:, :, 5:]])
    np.testing.assert_array_equal(
        backend.run(call("CropTensorGrad", dy=y, x=x, offsets=[2**15, 0, 5]))[0][-1], x[-1]
    )


@pytest.mark.parametrize(
    ("op", "inputs", "others"),
    [
        ("CrossMapNorm", ["x"], {}),
        ("CrossMapNormGrad", ["dy", "x"], {}),
        ("GumbelSoftmax", ["x", "uniform"], {"axis": 1}),
        ("GumbelSoftmaxGrad", ["dy", "soft"], {}),
        ("ReduceGrad", ["x"], {"reduction": "max", "axes": [0, 2], "dy": np.float32([7, 8])}),
        ("AbsMaxQuantize", ["x"], {"quant_axis": 1, "scale": np.float32([7, 8])}),
    ],
)
def test_the_last_image_is_as_if_alone(backend, x, op, inputs, others):
    last = backend.run(call(op, **dict.fromkeys(inputs, x), **others), threads=2)[0][-1:].copy()
    backend.check(call(op, **dict.fromkeys(inputs, x[-1:]), **others), [last])

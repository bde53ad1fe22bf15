"""RoI pooling at sizes where the CPU kernels pack channels, split boxes and work in several rounds."""

import numpy as np
import pytest

from support.calls import call
from support.strategies import normal
from support.strategies.roi import gradient_of, random_boxes

REPEATS = 150


@pytest.fixture(autouse=True)
def not_emulated(backend):
    if backend.emulated:
        pytest.skip("emulating these sizes would take minutes")


@pytest.mark.parametrize("channels", [3, 16, 21, 100])
@pytest.mark.parametrize(
    ("op", "planes", "attributes"),
    [
        ("RoiPool", 1, {"outputs": ["y", "argmax"]}),
        ("PSRoiPool", 20, {}),
        ("DeformablePSRoiPool", 6, {"group_size": [3, 2], "sample_per_part": 4}),
        ("DeformablePSRoiPool", 42, {"group_size": [7, 6]}),
    ],
)
def test_many_copies_of_a_few_boxes(backend, op, planes, attributes, channels):
    """The reference runs on the few: each copy gives the same row, and gradients add up."""
    rng = np.random.default_rng(channels)
    rois = np.column_stack([[2, 0, 2, 2, 0, 2], random_boxes(rng, 6, 19, 27)]).astype(np.float32)
    few = call(
        op,
        x=normal(rng, 3, channels * planes, 19, 27),
        rois=rois,
        pooled_height=5,
        pooled_width=4,
        **attributes,
    )
    if op.startswith("Deformable"):
        few = few.but(trans=normal(rng, 6, 2, 5, 4))

    def copies(array):
        return np.concatenate([array] * REPEATS)

    def many(small):
        return small.but(**{name: copies(array) for name, array in small.inputs.items() if name != "x"})

    backend.check(many(few), [copies(output) for output in few.reference()])
    gradient = gradient_of(few, rng)
    dx, *dtrans = gradient.reference()
    backend.check(many(gradient), [dx * REPEATS, *map(copies, dtrans)], 1e-4, 1e-5 * REPEATS)


@pytest.mark.parametrize("op", ["RoiPool", "PSRoiPool", "DeformablePSRoiPool"])
def test_few_boxes_on_a_large_map(backend, op):
    rng = np.random.default_rng(0)
    rois = np.float32([[3, 5, 40, 30], [20, 10, 60, 44], [100, 70, 129, 89]])
    x = normal(rng, 1, 48 * (4 if op == "PSRoiPool" else 1), 90, 130)
    forward = call(op, x=x, rois=rois, pooled_height=2, pooled_width=2)
    if op.startswith("Deformable"):
        forward = forward.but(sample_per_part=24)
    backend.check(forward)
    backend.check(gradient_of(forward, rng))


@pytest.mark.slow
@pytest.mark.parametrize("op", ["RoiPool", "PSRoiPool", "DeformablePSRoiPool", "MultiLevelRoiAlign"])
def test_more_than_two_billion_outputs(backend, op):
    x = normal(np.random.default_rng(0), 1, 256 * (49 if op == "PSRoiPool" else 1), 14, 14)
    maps = {"x": [x], "spatial_scales": [1.0]} if op == "MultiLevelRoiAlign" else {"x": x}
    one = call(op, rois=np.float32([[1, 2, 11, 12]]), pooled_height=7, pooled_width=7, **maps)
    [y] = backend.run(one.but(rois=np.repeat(one.inputs["rois"], 172_000, 0)), threads=2)
    assert y.size > 2**31
    np.testing.assert_array_equal(y[-1], y[0])
    np.testing.assert_allclose(y[-1:], one.reference()[0], 1e-5, 1e-5)

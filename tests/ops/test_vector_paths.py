"""Lengths and addresses around those at which the CPU kernels change how they fill their vectors."""

import numpy as np
import pytest

from support.calls import call
from support.strategies import normal
from support.strategies.detection import crowded_boxes
from support.strategies.roi import gradient_of, random_boxes


@pytest.fixture
def rng(backend):
    if backend.emulated:
        pytest.skip("these paths are the CPU's")
    return np.random.default_rng(0)


def at_every_address(backend, example, expected=None):
    """Checks the call, and that its bits stay the same wherever in a cache line its inputs start."""
    first = backend.check(example, expected)[0].tobytes()
    session = backend.session(example.model())
    for shift in range(1, 16):
        feeds = {
            name: np.pad(a.ravel(), (shift, 0))[shift:].reshape(a.shape) for name, a in example.feeds.items()
        }
        assert session.run(None, feeds)[0].tobytes() == first


@pytest.mark.parametrize("length", [2, 3, 4, 5, 8, 9, 15, 16, 17, 31, 32, 33, 130])
@pytest.mark.parametrize("axis", [1, 2])
def test_broadcasts_over_rows_of_any_length(backend, rng, length, axis):
    for rows in (2, 3, 16, 37):
        x = normal(rng, 3, rows, length)
        scale = rng.uniform(1, 3, x.shape[axis]).astype(np.float32)
        at_every_address(backend, call("AbsMaxQuantize", x=x, scale=scale, quant_axis=axis, round_type=1))
        at_every_address(backend, call("ReduceGrad", dy=x.sum(axis), x=x, axes=[axis], reduction="max"))


@pytest.mark.parametrize("shape", [(5, 255), (5, 256), (70, 301), (3, 8, 41), (3, 9, 41), (40, 2, 2**14 + 3)])
def test_softmax_gradient_by_rows_and_by_columns(backend, rng, shape):
    soft = rng.random(shape, np.float32) / shape[1]
    at_every_address(backend, call("GumbelSoftmaxGrad", dy=normal(rng, *shape), soft=soft, axis=1))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize("rows", [33, 50, 20_001])
def test_crops_of_narrow_rows(backend, rng, dtype, rows):
    for whole, kept in [(2, 1), (3, 1), (3, 2), (4, 3), (5, 2), (8, 4), (20, 12)]:
        x = rng.integers(1, 250, (2, rows + 1, whole)).astype(dtype)
        window = {"offsets": [0, 1, whole - kept], "shape": [2, rows, kept]}
        y, dx = x[:, 1:, -kept:], np.zeros_like(x)
        dx[:, 1:, -kept:] = y
        backend.check(call("CropTensor", x=x, **window), [y])
        backend.check(call("CropTensorGrad", dy=y.copy(), x=x, **window), [dx])


@pytest.mark.parametrize("samples", [0, 1, 3, 9])
def test_aligned_grids_wider_than_a_vector(backend, rng, samples):
    rois = np.vstack([random_boxes(rng, 4, 30, 400), [[-900, 28, 300, 2]]]).astype(np.float32)
    grid = {"pooled_height": 2, "pooled_width": 35, "sampling_ratio": samples}
    backend.check(
        call(
            "MultiLevelRoiAlign",
            x=[normal(rng, 1, 2, 30, 400)],
            rois=rois,
            spatial_scales=[1.0],
            aligned=1,
            **grid,
        )
    )


@pytest.mark.parametrize("shifted", [False, True])
def test_deformed_grids_wider_than_a_vector(backend, rng, shifted):
    forward = call(
        "DeformablePSRoiPool",
        x=normal(rng, 1, 4, 20, 90),
        rois=random_boxes(rng, 3, 20, 90),
        trans=normal(rng, 3, 4, 2, 19) if shifted else None,
        pooled_height=2,
        pooled_width=19,
        sample_per_part=3,
    )
    backend.check(forward)
    backend.check(gradient_of(forward, rng))


@pytest.mark.parametrize("extent", [(3000, 3000), (20, 40_000), (0, 40_000)])
@pytest.mark.parametrize("threshold", [0.2, 0.7])
def test_survivors_filed_in_a_grid(backend, rng, extent, threshold):
    """Some boxes are as far from another, across or down, as overlap allows."""
    boxes = crowded_boxes(rng, 3000) + np.tile(rng.uniform(0, 1, (3000, 2)) * extent, 2)
    for axis, copies in enumerate([slice(2000, 2500), slice(2500, 3000)]):
        boxes[copies] = boxes[:500]
        sides = boxes[:500, axis + 2] - boxes[:500, axis]
        boxes[copies, axis + 2] = boxes[:500, axis] + sides / threshold * rng.uniform(0.99, 1.002, 500)
    scores = rng.random((1, 1, 3000), np.float32)
    backend.check(
        call("GreedyNms", boxes=np.float32([boxes]), scores=scores, iou_threshold=np.float32([threshold]))
    )

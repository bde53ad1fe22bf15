"""RoI pooling where the CUDA kernels change tile, layout or loop."""

import numpy as np
import pytest

from support.calls import Backend, assert_same, call
from support.strategies import normal
from support.strategies.roi import random_boxes


@pytest.mark.parametrize(
    ("channels", "side", "boxes", "bins"),
    [
        pytest.param(9, 12, 14, (9, 8), id="two tiles of bins, and more squares to pack than blocks"),
        pytest.param(2, 12, 2, (65, 64), id="more tiles of bins than blocks"),
        pytest.param(264, 4, 9, (2, 2), id="several tiles of channels in each class"),
        pytest.param(8, 24, 70, (1, 3), id="more boxes than blocks, and more taps than the cache holds"),
    ],
)
@pytest.mark.parametrize("op", ["RoiPool", "PSRoiPool", "DeformablePSRoiPool", "PSRoiAlign"])
def test_tiles(backend, op, channels, side, boxes, bins):
    rng = np.random.default_rng(channels)
    if op.startswith("PS"):
        channels, side = channels * bins[0] * bins[1], side if boxes > 2 else 3
    forward = call(
        op,
        x=normal(rng, 1, channels, side, side),
        rois=random_boxes(rng, boxes, side, side),
        pooled_height=bins[0],
        pooled_width=bins[1],
    )
    if op.startswith("Deformable"):
        classes = 2 - channels % 2
        trans = normal(rng, boxes, 2 * classes, 2, 3)
        forward = forward.but(trans=trans, part_size=[2, 3], sample_per_part=3 if boxes < 70 else 9)
    [y] = backend.check(forward, Backend().run(forward))
    if op != "PSRoiAlign":
        outputs = ["dx", "dtrans"][: 1 + ("trans" in forward.inputs)]
        gradient = call(op + "Grad", outputs, dy=normal(rng, *y.shape), **forward.inputs | forward.attributes)
        backend.check(gradient, Backend().run(gradient), 1e-4, 1e-4)


def test_counts_of_more_images_than_a_block_has_threads(backend):
    rng = np.random.default_rng(0)
    counts = (rng.random(600) < 0.05).astype(np.int32) * 2
    example = call(
        "RoiPool", x=normal(rng, 600, 1, 2, 2), rois=np.ones((counts.sum(), 4), "f"), rois_num=counts
    )
    [y] = backend.check(example)
    counts[[0, -1]] += [3, -3]
    assert_same(backend.run(example), [np.full_like(y, np.nan)])

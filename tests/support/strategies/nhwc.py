"""Valid calls of the channels-last operators."""

import numpy as np
from hypothesis import strategies as st

from support.calls import call
from support.strategies import generators, normal
from support.strategies.roi import channel_counts

sides = st.integers(1, 12)
batches = st.integers(1, 3)


@st.composite
def elementwise(draw):
    rng, batch, height, width = draw(generators), draw(batches), 2 * draw(sides), 2 * draw(sides)
    counts = draw(st.lists(channel_counts, min_size=1, max_size=3))
    offsets, factors = (
        [draw(st.sampled_from(choices)) for _ in counts] for choices in ([0, 0, 3], [1, 1, 2])
    )
    total, residual_offset = sum(counts), draw(st.integers(0, 2))

    def perhaps(*shape):
        return normal(rng, *shape) if draw(st.booleans()) else None

    return call(
        "NhwcElementwise",
        x=[
            normal(rng, batch, height // factor, width // factor, 2 * offset + count)
            for count, offset, factor in zip(counts, offsets, factors, strict=True)
        ],
        x_channels=counts,
        x_offsets=offsets,
        x_upsampling=factors,
        shuffle_groups=draw(st.sampled_from([groups for groups in (1, 2, 3, 4) if total % groups == 0])),
        factors=perhaps(total),
        bias=perhaps(total),
        scale=perhaps(batch, 1, 1, total),
        residual=perhaps(batch, height, width, total + residual_offset),
        residual_offset=residual_offset,
        residual_last=draw(st.booleans()),
        activation=draw(st.sampled_from(["none", "none", "relu", "silu", "hard_swish"])),
        alpha=0.2,
        beta=0.5,
        y_scale=draw(st.sampled_from([1.0, 1.0, 0.5])),
        y_shift=draw(st.sampled_from([0.0, 0.0, 0.5])),
    )


@st.composite
def pool(draw):
    kernel = [draw(st.integers(1, 5)) for _ in range(2)]
    pads = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    height, width = (max(draw(sides), kernel[axis] - pads[axis] - pads[axis + 2]) for axis in range(2))
    return call(
        "NhwcPool",
        x=normal(draw(generators), draw(batches), height, width, draw(channel_counts)),
        mode=draw(st.sampled_from(["max", "average"])),
        kernel_shape=kernel,
        pads=pads,
        strides=[draw(st.integers(1, 3)) for _ in range(2)],
        count_include_pad=draw(st.booleans()),
    )


@st.composite
def resize(draw):
    return call(
        "NhwcResize",
        x=normal(draw(generators), draw(batches), draw(sides), draw(sides), draw(channel_counts)),
        size=np.array([draw(st.integers(1, 30)) for _ in range(2)]),
        mode=draw(st.sampled_from(["nearest", "linear"])),
        mapping=draw(st.sampled_from(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])),
        rounding=draw(st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])),
    )


CALLS = {"NhwcElementwise": elementwise(), "NhwcPool": pool(), "NhwcResize": resize()}

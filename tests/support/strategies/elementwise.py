"""Valid calls of the elementwise operators."""

from hypothesis import strategies as st

from support.calls import call
from support.strategies import generators, normal
from support.strategies.convolution import activation


def bias_activation(rng, leading, channels):
    shape = (*leading, channels)
    return call(
        "BiasActivation",
        x=3 * normal(rng, *shape),
        bias=normal(rng, channels) if rng.random() < 0.8 else None,
        residual=normal(rng, *shape) if rng.integers(2) else None,
        residual_last=int(rng.integers(2)),
        **activation(rng),
    )


_leading = st.lists(st.sampled_from([3, 1, 2, 5, 0]), max_size=3)
_channels = st.sampled_from([8, 1, 3, 4, 12, 17, 24, 64])

CALLS = {"BiasActivation": st.builds(bias_activation, generators, _leading, _channels)}

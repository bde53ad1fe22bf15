"""Hypothesis strategies for valid calls. Each family's module has `CALLS`, a strategy per operator name."""

import numpy as np
from hypothesis import strategies as st

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)

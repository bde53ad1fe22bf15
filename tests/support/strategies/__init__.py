"""Hypothesis strategies for valid calls. Each family's module has `CALLS`, a strategy per operator name."""

import pkgutil
from functools import cache
from importlib import import_module

import numpy as np
from hypothesis import strategies as st

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


@cache
def all_calls():
    """The strategy of each operator, by name."""
    families = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {op: strategy for family in families for op, strategy in family.CALLS.items()}

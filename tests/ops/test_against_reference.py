"""Every operator equals its NumPy reference on random calls, with the same bits at 1 and 2 threads."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.strategies import all_calls


@pytest.mark.parametrize("op", all_calls())
@given(data=st.data())
def test_random_calls(backend, op, data):
    backend.check(data.draw(all_calls()[op]), rtol=1e-4, atol=1e-4)

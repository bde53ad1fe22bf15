"""Values recorded from Paddle and torchvision."""

import pytest

from support.calls import assert_same
from support.shared_data import SHARED, load_golden, needs_shared

pytestmark = [
    needs_shared,
    pytest.mark.parametrize("path", sorted(SHARED.glob("golden/*.npz")), ids=lambda p: p.stem),
]


def test_kernel(backend, path):
    backend.check(*load_golden(path))


def test_reference(path):
    call, expected, rtol, atol = load_golden(path)
    assert_same(call.reference(), expected, rtol, atol)

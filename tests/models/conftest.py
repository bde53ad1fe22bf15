import sys

import pytest


@pytest.fixture
def torch():
    pytest.importorskip("torchvision")
    return sys.modules["torch"]

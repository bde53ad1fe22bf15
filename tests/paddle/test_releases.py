"""Generated programs: each export must give what the release of Paddle that saved the file gives for it.

The installed Paddle runs here, and older ones are represented by recorded cases. The slow test runs them too,
and on many more programs, if variables name their Pythons:

    PADDLE1_PYTHON    Python 3.7 with paddlepaddle 1.8.5
    PADDLE2_PYTHON    paddlepaddle 2.6.2, numpy<2 and setuptools
    PADDLE30_PYTHON   paddlepaddle 3.0.0, likewise
    PADDLE31_PYTHON   paddlepaddle 3.1.0
    PADDLE32_PYTHON   paddlepaddle 3.2.0
"""

import os
import sys
from collections import defaultdict

import pytest

from support.paddle_releases import RELEASES, compare, extract, generate


def assert_all_agree(folder, **options):
    """Also that Paddle ran at least half of each family's cases, or a family could test nothing."""
    faults, ran = [], defaultdict(list)
    for case in sorted(folder.iterdir()):
        is_accepted = (case / "io.npz").exists()
        ran[case.name.partition("-")[0]].append(is_accepted)
        try:
            if is_accepted:
                compare(case, **options)
        except Exception as error:
            faults.append(f"{case}: {error}")
    assert not faults, "\n".join(faults)
    assert ran
    assert [name for name, accepted in ran.items() if 2 * sum(accepted) < len(accepted)] == []


def test_the_installed_release(tmp_path):
    pytest.importorskip("paddle")
    generate(sys.executable, tmp_path, 1, ["(?!written).*"])
    assert_all_agree(tmp_path)


@pytest.mark.parametrize("release", RELEASES)
def test_recorded_releases(release, tmp_path):
    assert_all_agree(extract(release, tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("release", [*RELEASES, "installed"])
def test_at_length(release, tmp_path):
    python = sys.executable if release == "installed" else os.environ.get(RELEASES[release][0])
    if python is None:
        pytest.skip(f"{RELEASES[release][0]} is not set")
    generate(python, tmp_path, 20, ["(?!written).*"])
    generate(python, tmp_path, 2, ["written.*"])
    assert_all_agree(tmp_path)

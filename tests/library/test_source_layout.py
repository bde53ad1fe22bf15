"""A kernel can be found by its operator's name, and a file's path tells its namespace."""

import re
from pathlib import Path

import pytest

from ortops import ops

FAMILIES = Path(__file__).parents[2] / "csrc/ops"


@pytest.mark.parametrize("name", ops.OPERATORS)
def test_each_kernel_is_in_a_file_named_after_its_operator(name):
    operator = ops.OPERATORS[name]
    for device in operator.devices:
        files = (FAMILIES / operator.family() / device).iterdir()
        [path] = [path for path in files if f"void Run(const {name}& " in path.read_text()]
        assert path.stem.replace("_", "") in (
            name.lower(),
            name.removeprefix("Padded").removesuffix("Grad").lower(),
        )


def test_each_file_is_in_the_namespace_of_its_family_and_device():
    """So that two families can use one name without breaking the one-definition rule."""
    for path in FAMILIES.rglob("*.*"):
        folders = path.relative_to(FAMILIES).parent.parts
        expected = "::".join(["ortops", *("ORTOPS_ISA" if each == "cpu" else each for each in folders)])
        assert re.findall(r"^namespace (ortops\S*) \{", path.read_text(), re.MULTILINE) == [expected], path

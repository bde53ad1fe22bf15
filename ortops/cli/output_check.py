"""Keeping a command that writes a model from harming what it reads."""

from collections.abc import Iterable
from pathlib import Path

from ortops.errors import OrtopsError
from ortops.graph.files import check_target
from ortops.inputs import find_sources


def check_output(output: Path, model: Path, weights: Iterable[str], inputs: list[Path] | None = None) -> None:
    """A model may be replaced as a whole, but must not lose its external weights to another."""
    check_target(output)
    needed = [source for source in find_sources(inputs or []) if isinstance(source, Path)]
    if not _is_same(output, model):
        needed += [model.parent / name for name in weights]
    for written in (output, Path(f"{output}.data")):
        if any(_is_same(written, file) for file in needed):
            raise OrtopsError(f"cannot write {output}: it would replace {written}, which this command reads")


def _is_same(a: Path, b: Path) -> bool:
    return a.exists() and b.exists() and a.samefile(b)

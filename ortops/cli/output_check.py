"""Keeping a command that writes a model from harming what it reads."""

from pathlib import Path

from ortops.errors import OrtopsError
from ortops.graph.files import check_model_target
from ortops.graph.weights import is_same_file
from ortops.inputs import find_sources


def check_output(output: Path, model: Path, weights: set[str], inputs: list[Path] | None = None) -> None:
    """Refuses before any work is done. The model itself may be replaced."""
    needed = [source for source in find_sources(inputs or []) if isinstance(source, Path)]
    if any(is_same_file(output, file) for file in (*needed, *(model.parent / name for name in weights))):
        raise OrtopsError(f"cannot write {output}: it would replace {output}, which this command reads")
    check_model_target(output)

"""ONNX Runtime comes in several packages, which overwrite one another. So the user chooses one, not we."""

from collections.abc import Iterator
from contextlib import contextmanager

from ortops.errors import OrtopsError


def installed_flavours() -> list[str]:
    """The packages that hold the module `onnxruntime`. More than one means that they have clashed."""
    from importlib.metadata import packages_distributions  # Slow to import.

    return sorted(set(packages_distributions().get("onnxruntime", [])))


@contextmanager
def needing_a_runtime() -> Iterator[None]:
    """Says what to install if an import finds no ONNX Runtime."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != "onnxruntime":
            raise
        raise OrtopsError(
            "ONNX Runtime is not installed: run `pip install onnxruntime`, "
            "or `pip install onnxruntime-gpu` for an NVIDIA card"
        ) from None

"""The compiled library: where it is, and what it says about itself."""

import ctypes
import os
from functools import cache
from pathlib import Path

import ortops
from ortops.errors import OrtopsError


@cache
def get_library_path() -> str:
    """The file to give to `SessionOptions.register_custom_ops_library`, in any language."""
    # An editable install spreads the package over several folders.
    for folder in ortops.__path__:
        library = Path(folder, "libortops.so")
        if library.is_file():
            return str(library)
    raise OrtopsError(
        f"ortops was imported from {ortops.__path__[0]}, which has no compiled library. "
        "Run Python outside the source folder, or install with `pip install -e .`"
    )


def ask(entry_point: str, *numbers: int) -> str | None:
    """Calls one of the library's functions that return text."""
    function = ctypes.CDLL(get_library_path())[entry_point]
    function.restype = ctypes.c_char_p
    answer = function(*numbers)
    return None if answer is None else answer.decode()


def instruction_set() -> str:
    """The one that new sessions use: `baseline`, `avx2` or `avx512`."""
    name = ask("OrtopsInstructionSet")
    if name is None:
        given = os.environ["ORTOPS_INSTRUCTION_SET"]
        raise OrtopsError(f"ORTOPS_INSTRUCTION_SET: expected baseline, avx2 or avx512, got {given}")
    return name

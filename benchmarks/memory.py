"""Peak memory as Linux counts it, which includes what native code allocates."""

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")


def peak_bytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def peak_growth(work: Callable[[], Result]) -> tuple[Result, int]:
    """The result of `work`, and the most bytes by which the process grew during it."""
    Path("/proc/self/clear_refs").write_text("5")  # The peak falls to what is in use now.
    before = peak_bytes()
    return work(), peak_bytes() - before


def in_fresh_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """Memory that earlier work freed would hide what this work needs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()

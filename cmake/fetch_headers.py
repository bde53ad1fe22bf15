"""Installs the ONNX Runtime and Highway headers from conda-forge into the folder given."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve

PACKAGES = {"onnxruntime-cpp": "==1.24.2 *cpu*", "libhwy": "1.4.*"}


async def fetch(prefix: str) -> None:
    specs = [f"{name} {version}" for name, version in PACKAGES.items()]
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install([r for r in records if r.name.normalized in PACKAGES], prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1]))
    os._exit(0)  # rattler's threads outlive the call, and now and then crash Python's shutdown.

"""Builds the CUDA kernels and runs the operator tests on them.

python tests/cuda/check.py emulate [pytest arguments]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def build(folder, *definitions):
    configure = ["cmake", "-S", ROOT / "tests/cuda", "-B", folder, f"-DPython_EXECUTABLE={sys.executable}"]
    subprocess.run([*configure, "--log-level=WARNING", *definitions], check=True)
    subprocess.run(["cmake", "--build", folder, "--parallel", str(os.cpu_count())], check=True)


def sanitizer_environment():
    """Python is not built with AddressSanitizer, whose runtime must load first."""
    libraries = (
        subprocess.check_output([os.environ.get("CXX", "c++"), f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    return {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:allocator_may_return_null=1:"
        "malloc_context_size=0:quarantine_size_mb=16:abort_on_error=1",
        "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
    }


def emulate(pytest_arguments):
    folder = ROOT / "build/emulated"
    build(folder)
    environment = os.environ | sanitizer_environment() | {"ORTOPS_TEST_CUDA": str(folder)}
    # Capturing file descriptors would swallow a sanitizer's report.
    command = [sys.executable, "-P", "-m", "pytest", "--capture=sys", "-o", "testpaths=tests/ops tests/cuda"]
    return subprocess.run([*command, *pytest_arguments], cwd=ROOT, env=environment).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["emulate"])
    _, pytest_arguments = parser.parse_known_args()
    return emulate(pytest_arguments)


if __name__ == "__main__":
    sys.exit(main())

"""Builds the CUDA kernels and runs the operator tests on them. docs/cuda.md says what each mode proves."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EMULATED, GPU, CARRIED = (ROOT / "build" / name for name in ("emulated", "gpu", "carried"))
SITE = GPU / "site"

PYTHON = [sys.executable, "-P"]
# Capturing file descriptors would swallow a sanitizer's report.
PYTEST = [*PYTHON, "-m", "pytest", "--capture=sys", "-o", "testpaths=tests/ops tests/cuda"]
# These go before a command, and choose the build that it tests.
ON_GPU = ["env", f"ORTOPS_TEST_CUDA={GPU}"]
UNDER_EMULATION = [
    *("env", f"ORTOPS_TEST_CUDA={EMULATED}", "ASAN_OPTIONS=detect_stack_use_after_return=0"),
    ROOT / "scripts/with-sanitizers",
]
WHEELS = ["cmake", "ninja", "onnx", "onnx-ir", "onnx-shape-inference", "pytest", "hypothesis", "pip"]
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck", "initcheck"]
SANITIZED_TESTS = [
    "tests/ops/test_against_reference.py",
    "tests/cuda/test_roi_tiles.py",
    "tests/ops/test_roi.py",
    "tests/ops/test_long_lists.py",
]


def prepend(variable, *folders):
    os.environ[variable] = os.pathsep.join([*map(str, folders), *filter(None, [os.environ.get(variable)])])


def build(folder, *definitions, targets=("all",), **streams):
    configure = ["cmake", "-S", ROOT / "tests/cuda", "-B", folder, f"-DPython_EXECUTABLE={sys.executable}"]
    subprocess.run([*configure, "--log-level=WARNING", *definitions], check=True, **streams)
    jobs = str(len(os.sched_getaffinity(0)))
    subprocess.run(["cmake", "--build", folder, "-j", jobs, "--target", *targets], check=True, **streams)


def emulate(pytest_arguments):
    build(EMULATED)
    return subprocess.run([*UNDER_EMULATION, *PYTEST, *pytest_arguments]).returncode


def prepare(python_version):
    """Fetches what a machine without a network may lack."""
    shutil.rmtree(CARRIED, ignore_errors=True)
    fetched = ROOT / "build/fetched"
    subprocess.run([*PYTHON, "cmake/fetch_headers.py", fetched], check=True)
    shutil.copytree(fetched / "include", CARRIED / "include")
    download = [*PYTHON, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", CARRIED]
    subprocess.run([*download, "--python-version", python_version, *WHEELS], check=True)
    next(CARRIED.glob("numpy-*.whl")).unlink()
    size = sum(path.stat().st_size for path in CARRIED.rglob("*"))
    print(f"Copy this checkout with {CARRIED.relative_to(ROOT)} ({size / 2**20:.0f} MiB) to the GPU machine.")


def is_installed(distribution):
    return any(metadata.distributions(name=distribution))


def install_carried_wheels():
    """Those that this Python lacks go into SITE, so the machine itself is left as it was."""
    shutil.rmtree(SITE, ignore_errors=True)
    SITE.mkdir(parents=True)
    prepend("PYTHONPATH", SITE)
    prepend("PATH", SITE / "bin", Path(sys.executable).parent)
    if missing := [wheel for wheel in CARRIED.glob("*.whl") if not is_installed(wheel.name.split("-")[0])]:
        pip = [*PYTHON, next(CARRIED.glob("pip-*.whl")) / "pip", "install", "--quiet", "--no-index"]
        subprocess.run([*pip, "--no-deps", "--target", SITE, *missing], check=True)


def build_for_gpu(rehearse):
    """Also makes the package importable from SITE, with the library just built."""
    targets = ("all", "naive_pooling")
    with (GPU / "build.log").open("w") as log:
        streams = {"stdout": log, "stderr": subprocess.STDOUT}
        prepend("CMAKE_PREFIX_PATH", CARRIED)
        build(GPU, "-DEMULATE=OFF", "-DCMAKE_BUILD_TYPE=Release", targets=targets, **streams)
        if rehearse:
            build(EMULATED, targets=targets, **streams)
    shutil.copytree(ROOT / "ortops", SITE / "ortops")
    shutil.copy(GPU / "libortops.so", SITE / "ortops")


def gpu_steps(rehearse):
    """Each step's name, and its command or else why it is skipped."""
    device = UNDER_EMULATION if rehearse else ON_GPU
    yield "tests", [*device, *PYTEST, "-q"]
    yield "large", "needs a GPU" if rehearse else [*ON_GPU, *PYTEST, "-q", "-m", "slow"]
    if rehearse or not is_installed("onnxruntime-gpu"):
        yield "provider", "needs onnxruntime-gpu and a GPU"
    else:
        yield "provider", [*ON_GPU, "ORTOPS_TEST_PROVIDER=real", *PYTEST, "-q"]
    # These use the stand-in: the real provider's arena would hide overruns.
    for tool in SANITIZER_TOOLS:
        sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--print-limit=20"]
        yield tool, "needs a GPU" if rehearse else [*ON_GPU, *sanitizer, *PYTEST, "-q", *SANITIZED_TESTS]
    benchmark = [*PYTHON, "-c", "import sys; sys.path.append('.'); import benchmarks.gpu as b; b.main()"]
    yield "benchmark", [*device, *benchmark, *["small|1×96×55"] * rehearse]
    models = [*PYTHON, "-c", "import sys; sys.path.append('.'); import benchmarks.gpu_models as b; b.main()"]
    can_run = rehearse or is_installed("onnxruntime-gpu")
    yield "models", [*models, *["--rehearse"] * rehearse] if can_run else "needs onnxruntime-gpu"


def run_step(name, command):
    """Whether it passed, and its part of the summary."""
    log, start = GPU / f"{name}.log", time.monotonic()
    with log.open("w") as file:
        passed = subprocess.run(command, stdout=file, stderr=subprocess.STDOUT).returncode == 0
    lines = log.read_text(errors="replace").strip().splitlines() or [""]
    detail = (
        "\n".join(["", *lines])
        if name == "models" or (passed and name == "benchmark")
        else lines[-1].strip("= ")[:150]
    )
    return passed, f"{'passed' if passed else 'FAILED':<8} {time.monotonic() - start:4.0f} s  {detail}"


def check_gpu(rehearse, only):
    install_carried_wheels()
    print(f"Building; logs are in {GPU.relative_to(ROOT)}", flush=True)
    try:
        build_for_gpu(rehearse)
    except subprocess.CalledProcessError:
        return (GPU / "build.log").read_text()[-3000:]
    if not rehearse:
        ask = "from ortops.runtime import library; print(library.ask('OrtopsCudaProblem', 0) or '', end='')"
        if problem := subprocess.check_output([*PYTHON, "-c", ask], text=True):
            return f"CUDA is not usable: {problem}"
    failed = False
    for name, step in gpu_steps(rehearse):
        if not only or name in only:
            passed, summary = (True, f"skipped  {step}") if isinstance(step, str) else run_step(name, step)
            print(f"{name:<10} {summary}", flush=True)
            failed |= not passed
    return int(failed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    modes = parser.add_subparsers(dest="mode", required=True)
    modes.add_parser("emulate", help="test on the host; further arguments go to pytest")
    offline = modes.add_parser("prepare", help="fetch headers and wheels for a GPU machine without a network")
    offline.add_argument(
        "--python-version", default="{}.{}".format(*sys.version_info), help="of that machine"
    )
    gpu = modes.add_parser("gpu", help="test, sanitize and benchmark on a GPU")
    gpu.add_argument("--rehearse", action="store_true", help="build the same, but run under emulation")
    gpu.add_argument(
        "--only", nargs="+", choices=["tests", "large", "provider", *SANITIZER_TOOLS, "benchmark", "models"]
    )
    arguments, pytest_arguments = parser.parse_known_args()
    if pytest_arguments and arguments.mode != "emulate":
        parser.error(f"unrecognized arguments: {' '.join(pytest_arguments)}")

    os.chdir(ROOT)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    prepend("PYTHONPATH", ROOT / "tests")
    if arguments.mode == "emulate":
        return emulate(pytest_arguments)
    if arguments.mode == "prepare":
        return prepare(arguments.python_version)
    return check_gpu(arguments.rehearse, arguments.only)


if __name__ == "__main__":
    sys.exit(main())

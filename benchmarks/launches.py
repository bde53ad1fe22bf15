"""Counts a model's launches, waits and nodes without a CUDA kernel, before and after the `cuda` target.

It needs onnxruntime-gpu, nvcc and a build of our library with CUDA, but no card.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import onnx

import ortops
from tests.support.launches import Costs, build_idle_driver, count_costs, forms


def _described(costs: Costs, most_kinds: int) -> str:
    def listed(counts: Counter[str]) -> str:
        kinds = ", ".join(f"{kind} {count}" for kind, count in counts.most_common(most_kinds))
        return f"{counts.total()} ({kinds})" if counts else "0"

    return (
        f"launches {listed(costs.launches)}; transposes {costs.launches['Transpose']}; "
        f"waits {listed(costs.waits)}; uploads {costs.uploads}; "
        f"without a kernel {listed(costs.without_kernel)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="+", type=Path, help="each is counted as it is, and for the cuda target"
    )
    parser.add_argument("--library", default=ortops.get_library_path(), help="a build with the CUDA kernels")
    parser.add_argument("--precision", choices=["float32", "float16"], default="float32")
    parser.add_argument("--kinds", type=int, default=4, help="how many kinds of node to name")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        build_idle_driver(Path(folder))
        for path in arguments.models:
            model = onnx.load(path)
            print(path.name)
            for title, each in forms(model, arguments.precision).items():
                costs = count_costs(each, Path(folder), arguments.library)
                print(f"  {title}: {_described(costs, arguments.kinds)}", flush=True)


if __name__ == "__main__":
    main()

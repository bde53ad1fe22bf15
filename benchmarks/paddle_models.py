"""Times exported Paddle models beside Paddle's own inference, at each of its settings that runs.

    python -m benchmarks.paddle_models FOLDER... [--threads 2]

Each folder holds a saved model and an io.npz with its inputs as `in:<name>`. Every contestant has a process
of its own, since some of Paddle's settings crash, and they take turns.
"""

import argparse
import multiprocessing
import os
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

# Whether Paddle optimizes the graph, and whether it uses oneDNN.
PADDLE_SETTINGS = {
    "plain": (False, False),
    "graph passes": (True, False),
    "oneDNN": (False, True),
    "graph passes, oneDNN": (True, True),
}
ROUNDS, SECONDS_PER_TURN = 4, 0.1

_run: Callable[[], list[np.ndarray]]


def _inputs(folder: Path) -> dict[str, np.ndarray]:
    with np.load(folder / "io.npz") as arrays:
        return {key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")}


def _start_ortops(folder: Path, model: Path, threads: int) -> list[np.ndarray]:
    import onnxruntime

    import ortops

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it takes the next turn's cores
    session, inputs = ortops.InferenceSession(model, options, ["CPUExecutionProvider"]), _inputs(folder)
    global _run
    _run = lambda: session.run(None, inputs)  # noqa: E731
    return _run()


def _start_paddle(folder: Path, graph: Path, threads: int, passes: bool, onednn: bool) -> list[np.ndarray]:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    from paddle import inference

    config = inference.Config(str(graph), str(graph.with_suffix(".pdiparams")))
    config.set_cpu_math_library_num_threads(threads)
    config.switch_ir_optim(passes)
    (config.enable_mkldnn if onednn else config.disable_mkldnn)()
    predictor, inputs = inference.create_predictor(config), _inputs(folder)

    def run() -> list[np.ndarray]:
        for name, array in inputs.items():
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    global _run
    _run = run
    return run()


def _best_time() -> float:
    times: list[float] = []
    while sum(times) < SECONDS_PER_TURN:
        times.append(timeit.timeit(_run, number=1))
    return min(times)


def _agree(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-3, atol=0.05) for a, b in pairs)


def measure(folder: Path, threads: int, stack: ExitStack) -> str:
    from ortops.exporters.paddle import export
    from ortops.paddle_format.locating import locate

    def process() -> ProcessPoolExecutor:
        return stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")))

    model = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
    export(folder, model)
    workers = {"ortops": process()}
    ours = workers["ortops"].submit(_start_ortops, folder, model, threads).result()
    agreed = False
    for name, settings in PADDLE_SETTINGS.items():
        worker = process()
        first_run = worker.submit(_start_paddle, folder, locate(folder).graph, threads, *settings)
        if first_run.exception() is None:
            workers[name] = worker
            agreed |= _agree(ours, first_run.result())
    rounds = [
        {name: each.submit(_best_time).result() for name, each in workers.items()} for _ in range(ROUNDS)
    ]
    times = {name: 1000 * min(each[name] for each in rounds) for name in workers}
    own = times.pop("ortops")
    row = f"| {folder.name} | {own:.1f} |"
    if not agreed:
        return f"{row} none runs and agrees | | |"
    best = min(times, key=times.__getitem__)
    return f"{row} {times[best]:.1f} | {best} | {times[best] / own:.1f}× |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS=str(arguments.threads))
    multiprocessing.set_forkserver_preload(["paddle.inference"])
    print("| model | ortops, ms | Paddle, ms | Paddle's best settings | speed-up |\n" + "| --- " * 5 + "|")
    for folder in arguments.folders:
        with ExitStack() as stack:
            print(measure(folder, arguments.threads, stack), flush=True)


if __name__ == "__main__":
    main()

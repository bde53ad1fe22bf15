"""One implementation's process in the operator benchmark. It answers requests on an inherited connection."""

import time
from multiprocessing.connection import Connection

import numpy as np

from benchmarks.runners import in_ortops
from benchmarks.workloads import Runner, all_workloads


def best_time(run: Runner, seconds: float) -> float:
    best, deadline = float("inf"), time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        run()
        best = min(best, time.perf_counter() - start)
    return best


def serve(descriptor: int, implementation: str, threads: int) -> None:
    connection = Connection(descriptor)
    workloads = all_workloads()
    while True:
        # Plain bytes travel between NumPy versions; arrays do not.
        workload = workloads[connection.recv()]
        inputs = workload.make_inputs(np.random.default_rng(0))
        try:
            if implementation == "ortops":
                run = in_ortops(workload, inputs, threads)
            else:
                run = workload.peers[implementation](inputs, workload.attributes, threads)
            result = run()
        except Exception as error:
            connection.send(f"{type(error).__name__}: {error}")
            continue
        outputs = result if isinstance(result, list | tuple) else [result]
        connection.send([np.asarray(output, np.float32).tobytes() for output in outputs])
        del result, outputs
        while seconds := connection.recv():
            connection.send(best_time(run, seconds))

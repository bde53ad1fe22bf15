"""Times each operator beside its peers and prints the ratio to the fastest.

Every implementation has a process of its own. They take turns, and those waiting are stopped, so that no
spinning thread pool slows another. A time is the best single call over all rounds.
"""

import argparse
import json
import multiprocessing
import os
import re
import signal
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import Workload, all_workloads


class Worker:
    def __init__(self, python: str, implementation: str, threads: int) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        # The checkout goes last on the path, where its `ortops` folder cannot hide the installed package.
        start = (
            f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); import benchmarks.worker as w"
        )
        start += f"; w.serve({theirs.fileno()}, {implementation!r}, {threads})"
        command = [python, "-P", "-W", "ignore", "-c", start]
        settings = {"OMP_NUM_THREADS": str(threads), "GLOG_minloglevel": "2"}
        settings["PYTHONPATH"] = ""
        self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=os.environ | settings)
        theirs.close()

    def ask(self, request: Any, reply: bool = True) -> Any:
        self.process.send_signal(signal.SIGCONT)
        self.connection.send(request)
        if reply:
            answer = self.connection.recv()
            self.process.send_signal(signal.SIGSTOP)
            return answer


def agreement(ours: list[bytes], theirs: list[bytes]) -> float:
    """The least share of elements that are close, over the outputs that both give."""
    shares = []
    for mine, other in zip(ours, theirs, strict=False):
        a, b = np.frombuffer(mine, np.float32), np.frombuffer(other, np.float32)
        if a.size != b.size:
            return 0.0
        shares.append(np.isclose(a, b, 1e-3, 1e-3, equal_nan=True).mean() if a.size else 1.0)
    return min(shares)


def measure(
    workload: Workload, workers: dict[str, Worker], rounds: int, seconds: float
) -> tuple[dict[str, float], list[str]]:
    """Seconds per call for each implementation that ran, and remarks on those that failed or disagree."""
    results = {name: worker.ask(workload.name) for name, worker in workers.items()}
    if isinstance(results["ortops"], str):
        raise RuntimeError(f"{workload.name}: {results['ortops']}")
    times, remarks = {}, []
    for name, result in results.items():
        if isinstance(result, str):
            remarks.append(f"{name} failed: {result.splitlines()[0][:80]}")
            continue
        times[name] = float("inf")
        if (share := agreement(results["ortops"], result)) < workload.agreement:
            remarks.append(f"{name} agrees on {share:.1%}")
    for round_ in range(rounds):
        for name in times:
            # A peer this far behind another cannot be the fastest.
            best_peer = min((time for peer, time in times.items() if peer != "ortops"), default=0)
            if round_ == 0 or name == "ortops" or times[name] < 2 * best_peer:
                times[name] = min(times[name], workers[name].ask(seconds))
    for name in times:
        workers[name].ask(0, reply=False)
    return times, remarks


def run(workloads: list[Workload], threads: int, arguments: argparse.Namespace) -> list[dict[str, Any]]:
    pythons = {"paddle2": arguments.paddle2}
    workers: dict[str, Worker] = {}
    rows = []
    try:
        for workload in workloads:
            peers = [] if arguments.alone else [p for p in workload.peers if pythons.get(p, sys.executable)]
            for name in {"ortops", *peers} - workers.keys():
                workers[name] = Worker(pythons.get(name, sys.executable), name, threads)
            times, remarks = measure(
                workload, {n: workers[n] for n in ["ortops", *peers]}, arguments.rounds, arguments.seconds
            )
            ours = times.pop("ortops")
            ratio = min(times.values()) / ours if times else None
            rows.append(
                {"workload": workload.name, "op": workload.op, "threads": threads, "target": workload.target}
            )
            rows[-1] |= {"ortops": ours, "peers": times, "ratio": ratio, "remarks": remarks}
            print(describe(rows[-1]), flush=True)
    finally:
        for worker in workers.values():
            worker.process.kill()
    return rows


def describe(row: dict[str, Any]) -> str:
    ratio = f"{row['ratio']:7.2f}×" if row["ratio"] else " " * 8
    target = f"of {row['target']:g}×" if row["target"] else ""
    peers = [
        f"{name} {time * 1e3:.4g}" for name, time in sorted(row["peers"].items(), key=lambda peer: peer[1])
    ]
    line = f"{row['workload']:<52} {row['threads']}t {row['ortops'] * 1e3:9.4f} ms {ratio} {target:<8}"
    return f"{line} {'; '.join(peers + row['remarks'])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for workload names")
    parser.add_argument(
        "--group", nargs="+", choices=["headline", "other", "sweep"], default=["headline", "other"]
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.04, help="the length of each turn")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument(
        "--paddle2", default=os.environ.get("PADDLE2_PYTHON"), help="a Python that has Paddle 2.6"
    )
    parser.add_argument("--json", type=Path, help="also save the rows here")
    arguments = parser.parse_args()
    chosen = [
        w
        for w in all_workloads().values()
        if w.group in arguments.group and re.search(arguments.pattern, w.name)
    ]
    rows = [row for threads in arguments.threads for row in run(chosen, threads, arguments)]
    if ratios := [row["ratio"] for row in rows if row["ratio"]]:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}×, worst {min(ratios):.2f}×")
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()

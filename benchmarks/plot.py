"""Turns the rows that `benchmarks.operators --json` saved into a plot, and prints the headline table."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot

Rows = list[dict[str, Any]]
NAMES = {
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "torch": "PyTorch",
    "paddle": "Paddle",
    "paddle2": "Paddle 2.6",
}


def table(rows: Rows) -> str:
    two_threads = {row["workload"]: row for row in rows if row["threads"] == 2}
    lines = [
        "| workload | ms | fastest peer, ms | ratio | ms at 2 threads | ratio | target |",
        "| --- " * 7 + "|",
    ]
    for row in rows:
        if row["target"] and row["threads"] == 1:
            peer, both = min(row["peers"], key=row["peers"].get), two_threads[row["workload"]]
            cells = [
                row["workload"],
                f"{row['ortops'] * 1e3:.3g}",
                f"{row['peers'][peer] * 1e3:.3g} ({NAMES[peer]})",
            ]
            cells += [
                times(row["ratio"]),
                f"{both['ortops'] * 1e3:.3g}",
                times(both["ratio"]),
                f"{row['target']:g}×",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def times(ratio: float) -> str:
    return f"{ratio:,.{2 if ratio < 1.5 else 1 if ratio < 10 else 0}f}×"


def plot(rows: Rows, path: Path) -> None:
    timed = [row for row in rows if row["ratio"] and row["threads"] == 1]
    names = list(dict.fromkeys(row["op"] for row in timed))
    figure, axes = pyplot.subplots(figsize=(8, 6), layout="constrained")
    for headline, style in (
        (False, {"alpha": 0.35, "label": "other shapes"}),
        (True, {"marker": "D", "label": "headline"}),
    ):
        chosen = [row for row in timed if bool(row["target"]) == headline]
        axes.scatter(
            [row["ratio"] for row in chosen], [names.index(row["op"]) for row in chosen], s=20, **style
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="times as fast as the fastest peer, one thread")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.grid(alpha=0.2)
    axes.legend()
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=Path("docs/performance.png"))
    arguments = parser.parse_args()
    all_rows = [row for path in arguments.rows for row in json.loads(path.read_text())]
    plot(all_rows, arguments.output)
    print(table(all_rows))

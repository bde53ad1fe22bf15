"""Writes the results of `whole_models` into the pages that show them.

A table stands between the lines `<!-- table: NAME -->` and `<!-- end of table -->`.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.model_zoo import SETS

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/whole_models.jsonl"
PAGES = (ROOT / "README.md", ROOT / "docs/performance.md")

Row = dict[str, Any]
_PEERS = ("onnxruntime", "openvino")


def speed_up(row: Row, peers: Sequence[str] = _PEERS) -> float:
    return min(row[peer]["ms"] for peer in peers if peer in row) / row["ortops"]["ms"]


def _times(row: Row) -> list[str]:
    times = (row[engine]["ms"] if engine in row else None for engine in (*_PEERS, "ortops"))
    return ["fails" if ms is None else f"{ms:,.{0 if ms >= 100 else 1}f}" for ms in times]


def _headline(one: Row, two: Row) -> dict[str, str]:
    times = dict(zip(("ONNX Runtime, ms", "OpenVINO, ms", "ortops, ms"), _times(one), strict=True))
    return times | {"over the faster": f"**{speed_up(one):.2f}×**", "on 2 threads": f"{speed_up(two):.2f}×"}


def _costs(one: Row, two: Row) -> dict[str, str]:
    def compared(key: str, digits: int) -> str:
        return " / ".join(
            f"{one[engine][key]:,.{digits}f}" if engine in one else "–" for engine in (*_PEERS, "ortops")
        )

    return {
        "ms on 2 threads": " / ".join(_times(two)),
        "seconds to the first result": compared("start_seconds", 1),
        "peak memory, MB": compared("megabytes", 0),
    }


def _table(name: str, columns: Callable[[Row, Row], dict[str, str]], results: Sequence[Row]) -> Iterator[str]:
    rows = {(row["model"], row["threads"]): row for row in results}
    lines = [
        {"model": model.name, "weights": model.weights} | columns(rows[model.name, 1], rows[model.name, 2])
        for model in SETS[name]
        if (model.name, 1) in rows and (model.name, 2) in rows
    ]
    for cells in (
        lines[0],
        ["---", "---", *["---:"] * (len(lines[0]) - 2)],
        *(line.values() for line in lines),
    ):
        yield f"| {' | '.join(cells)} |\n"


TABLES = {name: partial(_table, name, _headline) for name in SETS} | {
    "costs": partial(_table, "detectors", _costs)
}


def with_tables(page: str) -> str:
    results = [json.loads(line) for line in RESULTS.read_text().splitlines()]
    marked = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end of table -->)", re.DOTALL)
    return marked.sub(lambda found: f"{found[1]}\n{''.join(TABLES[found[2]](results))}\n{found[3]}", page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_tables(path.read_text()))

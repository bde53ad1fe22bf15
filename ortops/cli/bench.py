"""`ortops bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortops.cli.input_options import OptionalInputs, with_preprocessing
from ortops.cli.model_options import Libraries, PrecisionOption

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing

Threads = Annotated[
    int, typer.Option(min=0, max=1024, help="Threads for the timing; 0 is one for each core.")
]


@with_preprocessing
def bench(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")],
    inputs: OptionalInputs = None,
    threads: Threads = 0,
    optimize: Annotated[
        bool, typer.Option(help="Rewrite the model for the device, as a session does.")
    ] = True,
    precision: PrecisionOption = None,
    libraries: Libraries = None,
    *,
    preprocessing: "Preprocessing",
) -> None:
    """Show the time that each type of operator takes, on the first of --inputs or on random data."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from ortops.graph.files import load_model
    from ortops.inputs import InputReader, read_inputs
    from ortops.runtime import timing

    proto = load_model(model, weights=False)
    if inputs:
        feeds = next(read_inputs(proto, inputs, preprocessing))
    else:
        feeds = timing.random_feeds(InputReader(proto, preprocessing))
    timed = timing.Timed(model, threads, optimize, libraries or (), precision)
    profile = timing.profile(timed, feeds)
    [seconds] = timing.run_times([timed], feeds)

    numbers = (Column(title, justify="right") for title in ("calls", "ms", "share"))
    table = Table("operator", *numbers, box=None, pad_edge=False)
    total = sum(profile.seconds.values()) or 1
    for name, time in sorted(profile.seconds.items(), key=lambda row: -row[1]):
        table.add_row(Text(name), str(profile.calls[name]), f"{time * 1e3:.3f}", f"{time / total:.1%}")
    Console().print(table)
    data = "" if inputs else ", on random data"
    typer.echo(f"a run takes {seconds * 1e3:.3f} ms without the profiler{data}")

"""`ortops optimize`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortops.cli.bench import Threads
from ortops.cli.input_options import OptionalInputs, with_preprocessing

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing


@with_preprocessing
def optimize(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="Where to save it.")],
    inputs: OptionalInputs = None,
    threads: Threads = 0,
    *,
    preprocessing: "Preprocessing",
) -> None:
    """Rewrite a model so that it gives the same results faster.

    With --inputs, both models are also compared and timed. If they disagree, nothing is written and the exit
    status is 1.
    """
    from ortops.cli.output_check import check_output
    from ortops.graph.files import load_model, saving
    from ortops.graph.weights import weight_files
    from ortops.optimizer import optimize_and_count

    weights = weight_files(load_model(model, weights=False))
    check_output(output, model, weights, inputs)
    result, counts = optimize_and_count(load_model(model))
    for title, count in counts.items():
        typer.echo(f"{count:>4} × {title}")
    if not counts:
        typer.echo("nothing to replace")
    with saving(result, output, external_weights=bool(weights)) as draft:
        del result
        if inputs:
            _compare(model, draft, str(output), inputs, preprocessing, threads)
    typer.echo(f"wrote {output}")


def _compare(
    original: Path, draft: Path, name: str, inputs: list[Path], preprocessing: "Preprocessing", threads: int
) -> None:
    from ortops import validation
    from ortops.graph.files import load_model
    from ortops.inputs import read_inputs
    from ortops.runtime import timing

    report = validation.validate(draft, original, inputs, preprocessing=preprocessing, progress=True)
    typer.echo(report.summary().replace(str(draft), name))
    if report.verdict == "fail":
        typer.echo("nothing was written", err=True)
        raise typer.Exit(1)
    feeds = next(read_inputs(load_model(original, weights=False), inputs, preprocessing))
    before, after = timing.run_times([original, draft], feeds, threads)
    typer.echo(
        f"a run took {before * 1e3:.3f} ms and now takes {after * 1e3:.3f} ms: {before / after:.2f}× as fast"
    )

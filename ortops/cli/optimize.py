"""`ortops optimize`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortops.cli.bench import Threads
from ortops.cli.check_options import EXIT_STATUS, Check, with_check
from ortops.cli.input_options import OptionalInputs, with_preprocessing

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing


@with_check
@with_preprocessing
def optimize(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="Where to save it.")],
    inputs: OptionalInputs = None,
    threads: Threads = 0,
    *,
    preprocessing: "Preprocessing",
    check: Check,
) -> None:
    """Rewrite a model so that it gives the same results faster.

    With --inputs, both models are also compared, as by `validate`, and timed. If they disagree, nothing is
    written and the exit status is 1.
    """
    from ortops.cli.output_check import check_output
    from ortops.graph.files import load_model, saving
    from ortops.graph.weights import weight_files
    from ortops.optimizer import optimize_and_count

    if not inputs:
        check.refuse_without_inputs(preprocessing)
    weights = weight_files(load_model(model, weights=False))
    check_output(output, model, weights, inputs)
    result, counts = optimize_and_count(load_model(model))
    for title, count in counts.items():
        check.tell(f"{count:>4} × {title}")
    if not counts:
        check.tell("nothing to replace")
    with saving(result, output, external_weights=bool(weights)) as draft:
        del result
        if inputs:
            _compare(model, draft, output, inputs, preprocessing, threads, check)
    check.tell(f"wrote {output}")


def _compare(
    original: Path,
    draft: Path,
    name: Path,
    inputs: list[Path],
    preprocessing: "Preprocessing",
    threads: int,
    check: Check,
) -> None:
    from ortops.graph.files import load_model
    from ortops.inputs import read_inputs
    from ortops.runtime import timing

    report = check.run(draft, original, inputs, preprocessing, name=name)
    if report.verdict in ("fail", "ambiguous"):
        typer.echo("nothing was written", err=True)
        raise typer.Exit(EXIT_STATUS[report.verdict])
    feeds = next(read_inputs(load_model(original, weights=False), inputs, preprocessing))
    before, after = timing.run_times([original, draft], feeds, threads)
    check.tell(
        f"a run took {before * 1e3:.3f} ms and now takes {after * 1e3:.3f} ms: {before / after:.2f}× as fast"
    )

"""`ortops optimize`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortops.cli.bench import Threads
from ortops.cli.check_options import EXIT_STATUS, Check, with_check
from ortops.cli.input_options import OptionalInputs, with_preprocessing
from ortops.cli.model_options import Libraries, libraries_needed, with_optimizer_options
from ortops.optimizer.options import Options

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing
    from ortops.runtime.timing import Timed


@with_check
@with_preprocessing
@with_optimizer_options
def optimize(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="Where to save it.")],
    inputs: OptionalInputs = None,
    threads: Threads = 0,
    libraries: Libraries = None,
    *,
    options: Options,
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
    from ortops.optimizer.pipeline import optimize_and_count
    from ortops.runtime.opening import declare_unknown_results
    from ortops.runtime.timing import Timed

    if not inputs:
        replace(check, precision=None).refuse_without_inputs(preprocessing)
    weights = weight_files(load_model(model, weights=False))
    check_output(output, model, weights, inputs)
    result = load_model(model)
    if libraries:
        declare_unknown_results(result, libraries)
    result, counts = optimize_and_count(result, options)
    needs = libraries_needed(result)
    for title, count in counts.items():
        check.tell(f"{count:>4} × {title}")
    if not counts:
        check.tell("nothing to replace")
    with saving(result, output, external_weights=bool(weights)) as draft:
        del result
        if inputs:
            with _reference(model, options) as reference:
                before = Timed(reference, threads, False, libraries or ())
                after = Timed(draft, threads, options.target != "standard", libraries or ())
                _compare(before, after, output, inputs, preprocessing, check)
    check.tell(f"wrote {output}\n{needs}")


@contextmanager
def _reference(model: Path, options: Options) -> Iterator[Path]:
    """The original, which must end where the result does."""
    from ortops.graph.files import load_model, save_model
    from ortops.optimizer.pipeline import optimize_in_place

    if not options.strip_nms:
        yield model
        return
    with tempfile.TemporaryDirectory(prefix="ortops-") as folder:
        stripped, path = load_model(model), Path(folder, model.name)
        optimize_in_place(stripped, Options(strip_nms=True), speeding=False)
        save_model(stripped, path)
        del stripped
        yield path


def _compare(
    before: "Timed",
    after: "Timed",
    name: Path,
    inputs: list[Path],
    preprocessing: "Preprocessing",
    check: Check,
) -> None:
    from ortops.graph.files import load_model
    from ortops.inputs import read_inputs
    from ortops.runtime.timing import run_times

    report = check.run(
        after.path, before.path, inputs, preprocessing, name=name, libraries=list(after.libraries)
    )
    if report.verdict in ("fail", "ambiguous"):
        typer.echo("nothing was written", err=True)
        raise typer.Exit(EXIT_STATUS[report.verdict])
    feeds = next(read_inputs(load_model(after.path, weights=False), inputs, preprocessing))
    old, new = run_times([before, after], feeds)
    check.tell(f"a run took {old * 1e3:.3f} ms and now takes {new * 1e3:.3f} ms: {old / new:.2f}× as fast")

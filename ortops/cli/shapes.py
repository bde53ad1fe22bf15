"""`ortops shapes`."""

from pathlib import Path
from typing import Annotated

import typer

from ortops.cli.model_options import Libraries, libraries_needed


def shapes(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.onnx", help="Save the model with its shapes."),
    ] = None,
    libraries: Libraries = None,
) -> None:
    """Show the type and the symbolic shape of every tensor."""
    from ortops.cli.output_check import check_output
    from ortops.graph.files import load_model, save_model
    from ortops.graph.weights import weight_files
    from ortops.runtime.opening import declare_unknown_results
    from ortops.shapes import write_shapes
    from ortops.shapes.table import table

    proto = load_model(model, weights=False)
    if output:
        check_output(output, model, weight_files(proto))
    # In the same folder, the saved model can refer to the same files of weights.
    copies_weights = bool(
        output and output.parent.resolve() != model.parent.resolve() and weight_files(proto)
    )
    if copies_weights:
        proto = load_model(model)
    if libraries:
        declare_unknown_results(proto, libraries)
    write_shapes(proto)
    if output:
        save_model(proto, output, external_weights=copies_weights)
    typer.echo(table(proto))
    typer.echo(libraries_needed(proto), err=True)  # The table alone goes to a pipe.

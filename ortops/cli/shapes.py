"""`ortops shapes`."""

from pathlib import Path
from typing import Annotated

import typer


def shapes(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.onnx", help="Save the model with its shapes."),
    ] = None,
) -> None:
    """Show the type and the symbolic shape of every tensor."""
    from onnx.external_data_helper import uses_external_data

    from ortops.files import load_model, save_model
    from ortops.shapes import write_shapes
    from ortops.shapes.table import table

    proto = load_model(model, weights=False)
    # In the same folder, the saved model can refer to the same files of weights.
    moves = output is not None and output.parent.resolve() != model.parent.resolve()
    copies_weights = moves and any(map(uses_external_data, proto.graph.initializer))
    if moves:
        proto = load_model(model)
    write_shapes(proto)
    if output:
        save_model(proto, output, external_weights=copies_weights)
    typer.echo(table(proto))

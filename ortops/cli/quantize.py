"""`ortops quantize`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortops.cli.input_options import Inputs, with_preprocessing

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing


@with_preprocessing
def quantize(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A float32 ONNX file.")],
    inputs: Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="The file to write.")],
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Leave this node in float. May be repeated.")
    ] = None,
    full_range: Annotated[
        bool, typer.Option("--full-range", help="8-bit weights, not 7. Unsafe on x86 without VNNI.")
    ] = False,
    *,
    preprocessing: "Preprocessing",
) -> None:
    """Quantize the convolutions to int8, calibrating on the inputs. Our operators stay in float."""
    import ortops
    from ortops.cli.output_check import check_output
    from ortops.graph.files import load_model, save_model
    from ortops.graph.weights import weight_files

    check_output(output, model, weight_files(load_model(model, weights=False)), inputs)
    result = ortops.quantize(
        model, inputs, preprocessing=preprocessing, exclude=exclude or (), full_range=full_range
    )
    save_model(result, output)
    typer.echo(f"Wrote {output}")

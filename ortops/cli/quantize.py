"""`ortops quantize`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortops.cli.check_options import EXIT_STATUS, Check, with_check
from ortops.cli.input_options import Inputs, with_preprocessing
from ortops.cli.model_options import Libraries, libraries_needed

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing


@with_check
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
    libraries: Libraries = None,
    *,
    preprocessing: "Preprocessing",
    check: Check,
) -> None:
    """Quantize the convolutions to int8, calibrating on the inputs. Our operators stay in float.

    The result is compared with the model on the same inputs, as by `validate --precision int8`. If they
    disagree, it is still written, unless it would replace the model, and the exit status is 1.
    """
    import ortops
    from ortops.cli.output_check import check_output
    from ortops.graph.files import load_model, saving
    from ortops.graph.weights import is_same_file, weight_files

    check_output(output, model, weight_files(load_model(model, weights=False)), inputs)
    result = ortops.quantize(
        model,
        inputs,
        preprocessing=preprocessing,
        exclude=exclude or (),
        full_range=full_range,
        libraries=libraries or (),
    )
    needs = libraries_needed(result)
    with saving(result, output) as draft:
        del result
        report = check.run(
            draft, model, inputs, preprocessing, precision="int8", name=output, libraries=libraries
        )
        status = 0 if report.verdict == "nothing compared" else EXIT_STATUS[report.verdict]
        if status and is_same_file(output, model):
            typer.echo("nothing was written", err=True)
            raise typer.Exit(status)
    check.tell(f"wrote {output}\n{needs}")
    raise typer.Exit(status)

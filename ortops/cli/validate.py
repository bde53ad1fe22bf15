"""`ortops validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortops.cli.check_options import EXIT_STATUS, Check, with_check
from ortops.cli.input_options import OptionalInputs, with_preprocessing
from ortops.cli.model_options import Libraries
from ortops.errors import OrtopsError

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing


@with_check
@with_preprocessing
def validate(
    model: Annotated[Path, typer.Argument(help="The ONNX model to check.")],
    against: Annotated[
        str,
        typer.Option(
            metavar="REFERENCE",
            help="An ONNX model, a Paddle inference model, saved outputs (.npz, .npy or a folder of them), "
            "`numpy`, or a provider such as `cpu`.",
        ),
    ],
    inputs: OptionalInputs = None,
    libraries: Libraries = None,
    *,
    preprocessing: "Preprocessing",
    check: Check,
) -> None:
    """Check that a model gives the same detections as a reference.

    Exit status: 0 if they agree, 1 if they differ, 2 for bad input, if there was nothing to compare, or if
    the verdict depends on how the outputs are read.
    """
    if not (inputs or against.lower().endswith(".npz")):
        raise OrtopsError("give --inputs: images, .npz or .npy files, or folders of them")
    report = check.run(model, against, inputs or against, preprocessing, libraries=libraries)
    raise typer.Exit(EXIT_STATUS[report.verdict])

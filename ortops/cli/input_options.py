"""The options shared by every command that runs a model on the user's data.

@with_preprocessing
def command(model: Path, inputs: Inputs, *, preprocessing: "Preprocessing") -> None:
    for feeds in read_inputs(load_model(model), inputs, preprocessing): ...
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortops.cli.option_groups import with_options

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing

_INPUTS = typer.Option("--inputs", metavar="PATH...", help="Images, .npz or .npy files, or folders of them.")
Inputs = Annotated[list[Path], _INPUTS]
OptionalInputs = Annotated[list[Path] | None, _INPUTS]
_PerChannel = Annotated[tuple[float, float, float], typer.Option(metavar="R G B", help="See --divide.")]


def _preprocessing(
    size: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="H W", help="Resize images. Default: the model's size, else their own."),
    ] = None,
    keep_ratio: Annotated[
        bool, typer.Option("--keep-ratio", help="Fit images inside the size; pad at the right and bottom.")
    ] = False,
    letterbox: Annotated[
        bool | None,
        typer.Option(
            "--letterbox/--stretch",
            help="Centre images inside the size, or stretch them over it. Default: as the model's "
            "metadata says, else stretch.",
            show_default=False,
        ),
    ] = None,
    fill: Annotated[
        int | None,
        typer.Option(metavar="LEVEL", help="The padding's grey, 0 to 255. Default in a letterbox: 114."),
    ] = None,
    divide: Annotated[float, typer.Option(help="Pixels become (pixel / divide - mean) / std.")] = 255,
    mean: _PerChannel = (0, 0, 0),
    std: _PerChannel = (1, 1, 1),
    bgr: Annotated[bool, typer.Option("--bgr", help="Put blue first, in --mean and --std too.")] = False,
) -> "Preprocessing":
    from ortops.inputs import Preprocessing

    return Preprocessing(size, keep_ratio, divide, mean, std, bgr, letterbox, fill)


with_preprocessing = with_options("preprocessing", _preprocessing)


def spread_inputs(arguments: list[str]) -> list[str]:
    """Rewrites `--inputs a b`, as `*.jpg` gives it, to the `--inputs a --inputs b` that Typer parses."""
    spread: list[str] = []
    for argument in arguments:
        is_input = not (argument.startswith("-") or argument.lower().endswith(".onnx"))
        if is_input and spread[-2:-1] == ["--inputs"]:
            spread.append("--inputs")
        spread.append(argument)
    return spread

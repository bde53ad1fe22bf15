"""The options shared by every command that runs a model on the user's data.

@with_preprocessing
def command(model: Path, inputs: Inputs, *, preprocessing: "Preprocessing") -> None:
    for feeds in read_inputs(load_model(model), inputs, preprocessing): ...
"""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing

_INPUTS = typer.Option("--inputs", metavar="PATH...", help="Images, .npz files, or folders of them.")
Inputs = Annotated[list[Path], _INPUTS]
OptionalInputs = Annotated[list[Path] | None, _INPUTS]
_PerChannel = Annotated[tuple[float, float, float], typer.Option(metavar="R G B", help="See --divide.")]


def _preprocessing(
    size: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="H W", help="Resize images. Default: the model's fixed size, else their own."),
    ] = None,
    keep_ratio: Annotated[
        bool, typer.Option("--keep-ratio", help="Fit images inside the size; pad at the right and bottom.")
    ] = False,
    divide: Annotated[float, typer.Option(help="Pixels become (pixel / divide - mean) / std.")] = 255,
    mean: _PerChannel = (0, 0, 0),
    std: _PerChannel = (1, 1, 1),
    bgr: Annotated[bool, typer.Option("--bgr", help="Put blue first, in --mean and --std too.")] = False,
) -> "Preprocessing":
    from ortops.inputs import Preprocessing

    return Preprocessing(size, keep_ratio, divide, mean, std, bgr)


def with_preprocessing(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the image options, which reach it as its keyword argument `preprocessing`."""
    shared = inspect.signature(_preprocessing).parameters
    own = inspect.signature(command).parameters
    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, each in (own | shared).items()
        if name != "preprocessing"
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        preprocessing = _preprocessing(**{name: arguments.pop(name) for name in shared})
        command(**arguments, preprocessing=preprocessing)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def spread_inputs(arguments: list[str]) -> list[str]:
    """Rewrites `--inputs a b`, as `*.jpg` gives it, to the `--inputs a --inputs b` that Typer parses."""
    spread: list[str] = []
    for argument in arguments:
        is_input = not (argument.startswith("-") or argument.lower().endswith(".onnx"))
        if is_input and spread[-2:-1] == ["--inputs"]:
            spread.append("--inputs")
        spread.append(argument)
    return spread

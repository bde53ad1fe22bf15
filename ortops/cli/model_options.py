"""The options shared by the commands that read or write a model, and what those say about their result."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortops.cli.option_groups import with_options
from ortops.errors import OrtopsError
from ortops.optimizer.options import Options, Precision, Target

if TYPE_CHECKING:
    import onnx

Libraries = Annotated[
    list[Path] | None,
    typer.Option(
        "--library",
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="A library of someone else's custom operators. May be repeated.",
    ),
]

PrecisionOption = Annotated[
    Precision | None,
    typer.Option(
        case_sensitive=False,
        help="`float16` converts the layers, and keeps boxes and scores in float32. `tf32` lets a GPU round "
        "the factors of products. Default: float32.",
    ),
]


def _options(
    target: Annotated[
        Target,
        typer.Option(
            case_sensitive=False,
            help="`any` helps on every device, `cpu` and `cuda` do all that helps on that one, and "
            "`standard` leaves no operator of ortops.",
        ),
    ] = "any",
    precision: PrecisionOption = None,
    input_shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=1,3,640,640", help="Fix an input's sizes; -1 keeps one. May be repeated."),
    ] = None,
    opset: Annotated[
        int | None, typer.Option(metavar="N", help="The opset to write, or else to refuse.")
    ] = None,
    strip_nms: Annotated[
        bool, typer.Option("--strip-nms", help="End the model with the boxes and scores before suppression.")
    ] = False,
) -> Options:
    shapes = dict(map(_named_shape, input_shape or ()))
    if len(shapes) < len(input_shape or ()):
        raise OrtopsError("--input-shape names an input twice")
    return Options(target, shapes, opset, strip_nms, precision or "float32")


with_optimizer_options = with_options("options", _options)


def _named_shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    try:
        if name:
            return name, [int(size) for size in sizes.split(",")]
    except ValueError:
        pass
    raise OrtopsError(f"--input-shape: expected a name and sizes such as image=1,3,640,640, got {text!r}")


def libraries_needed(model: "onnx.ModelProto") -> str:
    """A line on whether the model needs our library, and one on each other kind that it needs."""
    from collections import Counter

    from ortops.graph.outline import EXTENSION_DOMAINS, Outline, listed

    outline = Outline(model)
    ours = listed(Counter(node.op_type for node in outline.ours))
    lines = [f"It needs the ortops library for: {ours}" if ours else "It runs without the ortops library."]
    extended = Counter(
        each.op_type for nodes in outline.nodes.values() for each in nodes if each.domain in EXTENSION_DOMAINS
    )
    if extended:
        lines.append(f"It needs onnxruntime-extensions for: {listed(extended)}")
    if outline.unknown:
        lines.append(f"It needs another library for: {listed(outline.unknown)}")
    return "\n".join(lines)

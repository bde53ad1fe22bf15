"""`ortops export`."""

from pathlib import Path
from typing import Annotated

import typer

from ortops.cli.model_options import libraries_needed, with_optimizer_options
from ortops.optimizer.options import Options


@with_optimizer_options
def export(
    source: Annotated[Path, typer.Argument(help="The model's folder, or its .pdmodel or .json file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")],
    prefer_standard: Annotated[
        bool, typer.Option("--prefer-standard", help="The same as --target standard.")
    ] = False,
    *,
    options: Options,
) -> None:
    """Convert a Paddle inference model to ONNX."""
    import onnx

    from ortops.exporters import paddle

    model = paddle.export(source, output, prefer_standard=prefer_standard, **vars(options))
    typer.echo(f"wrote {output}")
    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            tensor = value.type.tensor_type
            sizes = ", ".join(dim.dim_param or str(dim.dim_value) for dim in tensor.shape.dim)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            typer.echo(f"  {role:<6} {value.name}: {dtype} [{sizes}]")
    typer.echo(libraries_needed(model))

"""`ortops export`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer


def export(
    source: Annotated[Path, typer.Argument(help="The model's folder, or its .pdmodel or .json file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")],
    prefer_standard: Annotated[
        bool, typer.Option("--prefer-standard", help="Use a standard operator wherever one is exact.")
    ] = False,
) -> None:
    """Convert a Paddle inference model to ONNX."""
    import onnx

    from ortops import ops
    from ortops.exporters import paddle
    from ortops.graph.protos import all_nodes

    model = paddle.export(source, output, prefer_standard=prefer_standard)
    typer.echo(f"wrote {output}")
    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            tensor = value.type.tensor_type
            sizes = ", ".join(dim.dim_param or str(dim.dim_value) for dim in tensor.shape.dim)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            typer.echo(f"  {role:<6} {value.name}: {dtype} [{sizes}]")
    ours = Counter(node.op_type for node in all_nodes(model) if node.domain == ops.DOMAIN)
    listed = ", ".join(f"{name} ({count})" for name, count in sorted(ours.items()))
    typer.echo(
        f"It needs the ortops library for: {listed}" if ours else "It runs without the ortops library."
    )

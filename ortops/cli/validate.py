"""`ortops validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ortops.cli.input_options import OptionalInputs, with_preprocessing
from ortops.errors import OrtopsError

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing
    from ortops.validation.comparison import LayoutChoice

_EXIT_STATUS = {"pass": 0, "fail": 1, "nothing compared": 2}


def _output(holds: str) -> Any:
    return typer.Option(metavar="OUTPUT", help=f"The output that holds {holds}.")


def _cut(help: str) -> Any:
    return typer.Option(metavar="NUMBER", help=f"{help}, if the graphs do not show it.")


@with_preprocessing
def validate(
    model: Annotated[Path, typer.Argument(help="The ONNX model to check.")],
    against: Annotated[
        str,
        typer.Option(
            metavar="REFERENCE",
            help="An ONNX model, a Paddle inference model, saved outputs (.npz or a folder of them), "
            "`numpy`, or a provider such as `cpu`.",
        ),
    ],
    inputs: OptionalInputs = None,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Write a page with pictures.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the summary.")] = False,
    annotations: Annotated[
        Path | None, typer.Option(metavar="COCO.json", help="Give both models' mAP.")
    ] = None,
    provider: Annotated[str | None, typer.Option(help="Where the model runs, such as cuda or cpu.")] = None,
    ray_workers: Annotated[
        int, typer.Option(min=0, metavar="N", help="Compare on a running Ray cluster.")
    ] = 0,
    score_tolerance: Annotated[float | None, typer.Option(help="Default: 0.001.")] = None,
    box_tolerance: Annotated[float | None, typer.Option(help="In pixels. Default: 0.1.")] = None,
    iou: Annotated[float | None, typer.Option(help="Boxes that overlap this much are equal too.")] = None,
    tensor_tolerance: Annotated[float | None, typer.Option(help="Relative. Default: 0.001.")] = None,
    min_score: Annotated[float | None, typer.Option(help="Leave out detections that score less.")] = None,
    score_threshold: Annotated[list[float] | None, _cut("The model's score threshold")] = None,
    nms_threshold: Annotated[
        list[float] | None, _cut("The overlap at which the model suppresses a box")
    ] = None,
    top_k: Annotated[list[int] | None, _cut("The most boxes that the model keeps")] = None,
    boxes: Annotated[str | None, _output("the boxes, or whole rows")] = None,
    columns: Annotated[
        str | None,
        typer.Option(help="Those of --boxes, such as label,score,cx,cy,w,h. Default: x1,y1,x2,y2."),
    ] = None,
    scores: Annotated[str | None, _output("the scores")] = None,
    labels: Annotated[str | None, _output("the labels")] = None,
    counts: Annotated[str | None, _output("the number of boxes in each image")] = None,
    logits: Annotated[str | None, _output("each box's class logits, the last for no object")] = None,
    sigmoid: Annotated[bool, typer.Option("--sigmoid", help="Each of --logits stands alone.")] = False,
    tensors: Annotated[
        bool, typer.Option("--tensors", help="Compare every output element by element.")
    ] = False,
    *,
    preprocessing: "Preprocessing",
) -> None:
    """Check that a model gives the same detections as a reference.

    Exit status: 0 if they agree, 1 if they differ, 2 for bad input or if there was nothing to compare.
    """
    from ortops import validation
    from ortops.graph.files import check_target
    from ortops.inputs import is_npz

    if not inputs and not is_npz(against):
        raise OrtopsError("give --inputs: images, .npz files, or folders of them")
    if report:
        if report.suffix.lower() not in (".html", ".htm"):
            raise OrtopsError(f"--report needs an .html file, got {report}")
        check_target(report)
    tolerances = _given(
        score=score_tolerance, box=box_tolerance, iou=iou, tensor=tensor_tolerance, min_score=min_score
    )
    layout = _given(
        boxes=boxes,
        columns=columns and columns.replace(",", " ").lower().split(),
        scores=scores,
        labels=labels,
        counts=counts,
        logits=logits,
        activation="sigmoid" if sigmoid else None,
    )
    result = validation.validate(
        model,
        against,
        inputs or against,
        preprocessing=preprocessing,
        tolerances=validation.Tolerances(**tolerances),
        layout=_layout(layout, tensors),
        cuts=validation.Cuts(score_threshold or (), nms_threshold or (), top_k or ()),
        annotations=annotations,
        provider=provider,
        ray_workers=ray_workers,
        progress=True,
    )
    typer.echo(result.to_json() if json else result.summary())
    if report:
        result.save_html(report)
    raise typer.Exit(_EXIT_STATUS[result.verdict])


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _layout(options: dict[str, Any], tensors: bool) -> "LayoutChoice":
    from ortops.validation import Layout

    if not options:
        return "tensors" if tensors else "auto"
    if tensors or "boxes" not in options:
        raise OrtopsError("to name the outputs that hold detections, give --boxes and leave out --tensors")
    return Layout(**options)

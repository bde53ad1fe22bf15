"""The options shared by every command that compares two models.

@with_check
def command(model: Path, inputs: Inputs, *, check: Check) -> None:
    report = check.run(model, reference, inputs, preprocessing)
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ortops.cli.option_groups import with_options
from ortops.errors import OrtopsError

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing, Sources
    from ortops.validation import Report
    from ortops.validation.reading.readings import LayoutChoice

EXIT_STATUS = {"pass": 0, "fail": 1, "ambiguous": 2, "nothing compared": 2}


@dataclass(frozen=True)
class Check:
    arguments: dict[str, Any]
    """Those of `ortops.validate` that the user gave, apart from the tolerances."""
    tolerances: dict[str, Any]
    precision: str | None
    page: Path | None
    as_json: bool

    def refuse_without_inputs(self, preprocessing: "Preprocessing") -> None:
        """For a command that compares only if it has inputs."""
        if (
            self.arguments
            or self.tolerances
            or self.precision
            or self.page
            or self.as_json
            or preprocessing.chosen
        ):
            raise OrtopsError("the options for images and for comparing have no effect without --inputs")

    def run(
        self,
        model: Path,
        reference: Path | str,
        inputs: "Sources",
        preprocessing: "Preprocessing",
        *,
        precision: str = "float32",
        name: Path | None = None,
        libraries: list[Path] | None = None,
    ) -> "Report":
        """Compares, prints and writes the page. `name` is that which a model in a temporary file will get."""
        from ortops import validation

        tolerances = validation.Tolerances.of(self.precision or precision, **self.tolerances)
        report = validation.validate(
            model,
            reference,
            inputs,
            preprocessing=preprocessing,
            precision=self.precision,
            tolerances=tolerances,
            libraries=libraries or (),
            progress=True,
            **self.arguments,
        )
        report.candidate = report.candidate.replace(str(model), str(name or model))
        self.show(report)
        return report

    def show(self, report: "Report") -> None:
        typer.echo(report.to_json() if self.as_json else report.summary())
        if self.page:
            report.save_html(self.page)

    def tell(self, text: str) -> None:
        """Prints a command's other news, but never into the JSON."""
        typer.echo(text, err=self.as_json)


def _output(holds: str) -> Any:
    return typer.Option(metavar="OUTPUT", help=f"The output that holds {holds}.")


def _cut(help: str) -> Any:
    return typer.Option(metavar="NUMBER", help=f"{help}, if its graph does not hold it.")


def _check(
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
    precision: Annotated[
        str | None,
        typer.Option(
            metavar="float32|tf32|float16|bfloat16|int8",
            help="The model's, which picks the tolerances. Default: float32, and int8 in `quantize`.",
        ),
    ] = None,
    score_tolerance: Annotated[float | None, typer.Option(help="For float32: 0.001.")] = None,
    box_tolerance: Annotated[float | None, typer.Option(help="In pixels. For float32: 0.1.")] = None,
    iou: Annotated[float | None, typer.Option(help="Shapes that overlap this much are equal too.")] = None,
    tensor_tolerance: Annotated[float | None, typer.Option(help="Relative. For float32: 0.001.")] = None,
    min_score: Annotated[
        float | None, typer.Option(help="Ignore rows that score less on both sides.")
    ] = None,
    share: Annotated[float | None, typer.Option(help="The share of the detections that may differ.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="OUTPUT", help="Leave this output out.")] = None,
    score_threshold: Annotated[list[float] | None, _cut("The model's score threshold")] = None,
    nms_threshold: Annotated[
        list[float] | None, _cut("The IoU at which the model suppresses a box of the same class")
    ] = None,
    top_k: Annotated[list[int] | None, _cut("The most boxes that the model keeps for an image")] = None,
    boxes: Annotated[str | None, _output("the boxes, or whole rows")] = None,
    columns: Annotated[
        str | None,
        typer.Option(help="Those of --boxes, such as label,score,cx,cy,w,h. Default: x1,y1,x2,y2."),
    ] = None,
    scores: Annotated[str | None, _output("a score for each row, or for each row and class")] = None,
    labels: Annotated[str | None, _output("the labels")] = None,
    counts: Annotated[str | None, _output("the number of boxes in each image")] = None,
    logits: Annotated[str | None, _output("each box's class logits, the last for no object")] = None,
    sigmoid: Annotated[bool, typer.Option("--sigmoid", help="Each of --logits stands alone.")] = False,
    masks: Annotated[str | None, _output("the masks, or their prototypes")] = None,
    keypoints: Annotated[str | None, _output("the keypoints")] = None,
    rows: Annotated[
        str | None,
        typer.Option(metavar="list|anchors", help="Match rows in any order, or compare them in place."),
    ] = None,
    tensors: Annotated[
        bool, typer.Option("--tensors", help="Compare every output element by element.")
    ] = False,
) -> Check:
    from ortops.graph.files import check_target
    from ortops.validation import Cuts, Tolerances

    if report:
        if report.suffix.lower() not in (".html", ".htm"):
            raise OrtopsError(f"--report needs an .html file, got {report}")
        check_target(report)
    tolerances = _given(
        score=score_tolerance,
        box=box_tolerance,
        iou=iou,
        tensor=tensor_tolerance,
        min_score=min_score,
        share=share,
    )
    Tolerances.of(precision or "float32", **tolerances)  # Refuses wrong ones before any work is done.
    layout = _given(
        boxes=boxes,
        columns=columns and columns.replace(",", " ").lower().split(),
        scores=scores,
        labels=labels,
        counts=counts,
        logits=logits,
        activation="sigmoid" if sigmoid else None,
        masks=masks,
        keypoints=keypoints,
        rows=rows,
    )
    cuts = _given(scores=score_threshold or None, overlaps=nms_threshold or None, top_k=top_k or None)
    arguments = _given(
        layout=_layout(layout, tensors),
        ignore=ignore or None,
        cuts=Cuts(**cuts) if cuts else None,
        annotations=annotations,
        provider=provider,
        ray_workers=ray_workers or None,
    )
    return Check(arguments, tolerances, precision, report, json)


with_check = with_options("check", _check)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _layout(options: dict[str, Any], tensors: bool) -> "LayoutChoice | None":
    from ortops.validation import Layout

    if not options:
        return "tensors" if tensors else None
    if tensors or not options.keys() & {"boxes", "masks"}:
        raise OrtopsError(
            "to name the outputs that hold detections, give --boxes or --masks, and no --tensors"
        )
    return Layout(**options)

"""`ortops demo`."""

import time
from pathlib import Path
from typing import Annotated

import typer

_MODEL_FILE = Path("ortops-demo.onnx")
_PICTURE_FILE = Path("ortops-demo.png")
_REPORT_FILE = Path("ortops-demo.html")


def demo(
    image: Annotated[
        Path | None, typer.Argument(help="A photo. Default: a generated scene of digits.")
    ] = None,
) -> None:
    """Build a detector, run it, check it and draw what it found.

    Writes ortops-demo.onnx, ortops-demo.png and ortops-demo.html into the current folder.
    """
    import ortops
    from ortops.graph.files import replacing, save_model
    from ortops.models import demos
    from ortops.models.drawing import draw_boxes

    if image and image.exists() and _PICTURE_FILE.exists() and _PICTURE_FILE.samefile(image):
        raise ortops.OrtopsError(f"the demo would draw over {image}: rename it, or run from another folder")
    shown = demos.on_photo(image) if image else demos.on_digits()
    typer.echo(shown.description)
    save_model(shown.model, _MODEL_FILE)

    session = ortops.InferenceSession(_MODEL_FILE)
    session.run(None, shown.feeds)  # The first run allocates.
    start = time.perf_counter()
    outputs = session.run(None, shown.feeds)
    milliseconds = 1000 * (time.perf_counter() - start)

    boxes, scores, labels = shown.read(outputs)
    names = [shown.class_names[int(label)] for label in labels]
    size = f"{shown.picture.width}×{shown.picture.height}"
    typer.echo(f"\n{shown.subject}, {size}: {len(boxes)} found in {milliseconds:.0f} ms")
    for box, score, name in zip(boxes, scores, names, strict=True):
        corners = ", ".join(f"{value:.0f}" for value in box)
        typer.echo(f"  {name:<{max(map(len, names))}}  {score:.2f}  [{corners}]")
    captions = [f"{name}: {score:.2f}" for name, score in zip(names, scores, strict=True)]
    with replacing(_PICTURE_FILE) as draft:
        draw_boxes(shown.picture, boxes, captions, shown.zoom).save(draft, compress_level=1)

    report = ortops.validate(_MODEL_FILE, "numpy", image or shown.feeds)
    report.save_html(_REPORT_FILE, shown.class_names)
    typer.echo(f"\n{report.summary()}\n\nWrote {_MODEL_FILE}, {_PICTURE_FILE} and {_REPORT_FILE}")
    if report.verdict == "fail":
        raise typer.Exit(1)

"""`ortops demo`."""

import time
from pathlib import Path
from typing import Annotated

import typer

_MODEL_FILE = Path("ortops-demo.onnx")
_PICTURE_FILE = Path("ortops-demo.png")


def demo(
    image: Annotated[Path | None, typer.Argument(help="A photo. Default: a bundled one of a cat.")] = None,
) -> None:
    """Build a detector, run it, check it and draw what it found.

    Writes ortops-demo.onnx and ortops-demo.png into the current folder.
    """
    import ortops
    from ortops import images
    from ortops.files import replacing, save_model
    from ortops.models import region_classifier
    from ortops.models.drawing import draw_boxes

    image = image or region_classifier.EXAMPLE_PHOTO
    photo = images.open_image(image)
    if _PICTURE_FILE.exists() and _PICTURE_FILE.samefile(image):
        raise ortops.OrtopsError(f"the demo would draw over {image}: rename it, or run from another folder")
    typer.echo("ResNet-18 as a classifier over a fixed set of regions, with no box regression.")
    names = region_classifier.class_names()
    save_model(region_classifier.build(), _MODEL_FILE)

    session, feeds = ortops.InferenceSession(_MODEL_FILE), {"image": images.encode(photo)}
    session.run(None, feeds)  # The first run allocates.
    start = time.perf_counter()
    boxes, scores, labels = session.run(None, feeds)
    milliseconds = 1000 * (time.perf_counter() - start)

    typer.echo(f"\n{image.name}, {photo.width}×{photo.height}: {len(boxes)} found in {milliseconds:.0f} ms")
    for box, score, label in zip(boxes, scores, labels, strict=True):
        typer.echo(f"  {names[label]:<24} {score:.2f}  [{', '.join(f'{value:.0f}' for value in box)}]")
    captions = [f"{names[label]} {score:.2f}" for score, label in zip(scores, labels, strict=True)]
    with replacing(_PICTURE_FILE) as draft:
        draw_boxes(photo, boxes, captions).save(draft, compress_level=1)

    report = ortops.validate(_MODEL_FILE, "numpy", feeds)
    typer.echo(f"\n{report.summary()}\n\nWrote {_MODEL_FILE} and {_PICTURE_FILE}")
    if report.verdict == "fail":
        raise typer.Exit(1)

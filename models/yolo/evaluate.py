"""mAP on unseen scenes, in ONNX Runtime and in PyTorch: `python -m ortops.models.yolo.evaluate [WEIGHTS]`."""

import typer

from ortops.graph.files import PathLike
from ortops.models.digits.evaluation import SCENES, SceneCount, WeightsToRead, compare
from ortops.models.yolo import architecture, build
from ortops.models.yolo.network import YOLO
from ortops.validation import Report


def evaluate(weights: PathLike = architecture.WEIGHTS, count: int = SCENES) -> Report:
    return compare(build(weights, nms=True), YOLO.load(weights, nms=True), count)


def main(weights: WeightsToRead = architecture.WEIGHTS, count: SceneCount = SCENES) -> None:
    """Measure the mAP of the one-stage detector's weights, by default the bundled ones."""
    typer.echo(evaluate(weights, count).summary())


if __name__ == "__main__":
    typer.run(main)

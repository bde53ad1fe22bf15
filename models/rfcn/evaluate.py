"""mAP on unseen scenes, in ONNX Runtime and in PyTorch: `python -m ortops.models.rfcn.evaluate [WEIGHTS]`."""

import typer

from ortops.graph.files import PathLike
from ortops.models.digits.evaluation import SCENES, SceneCount, WeightsToRead, compare
from ortops.models.rfcn import architecture, build
from ortops.models.rfcn.network import RFCN
from ortops.validation import Report


def evaluate(weights: PathLike = architecture.WEIGHTS, count: int = SCENES) -> Report:
    return compare(build(weights), RFCN.load(weights), count)


def main(weights: WeightsToRead = architecture.WEIGHTS, count: SceneCount = SCENES) -> None:
    """Measure the mAP of an R-FCN's weights, by default the bundled ones."""
    typer.echo(evaluate(weights, count).summary())


if __name__ == "__main__":
    typer.run(main)

"""Comparing on the workers of a Ray cluster."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ortops.errors import OrtopsError
from ortops.inputs import Run
from ortops.validation.comparison import Comparison
from ortops.validation.onnx_model import CPU, OnnxModel
from ortops.validation.results import InputResult


def compare_on_ray(comparison: Comparison, sources: Sequence[Run], workers: int) -> Iterator[InputResult]:
    """Yields the results as they come. Paths must lead to the same files on every node."""
    try:
        import ray
        import ray.data
        from ray import cloudpickle
    except ImportError as error:
        raise OrtopsError("a run on Ray needs Ray Data: install ortops with its `ray` extra") from error
    if not ray.is_initialized():
        try:
            ray.init(address="auto")
        except ConnectionError as error:
            raise OrtopsError("found no Ray cluster: start one, or set RAY_ADDRESS") from error

    rows = [{"task": cloudpickle.dumps(task)} for task in enumerate(sources)]
    results = ray.data.from_items(rows).map(
        _Worker,
        fn_constructor_args=(comparison, Path.cwd()),
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
        num_cpus=1,
        num_gpus=int(comparison.candidate.session.get_providers()[0] != CPU),
    )
    for row in results.iter_rows():
        result = cloudpickle.loads(row["result"])
        if isinstance(result, OrtopsError):
            raise result
        yield result


class _Worker:
    """Tasks and results travel as opaque bytes, because Ray Data would split them into columns."""

    def __init__(self, comparison: Comparison, folder: Path) -> None:
        self.comparison, self.folder = comparison, folder
        OnnxModel.threads = 1  # Ray gave this process one core.

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        from ray import cloudpickle

        index, source = cloudpickle.loads(row["task"])
        result: InputResult | OrtopsError
        try:
            if isinstance(source, Mapping):
                result = self.comparison(index, source)
            else:
                files = source if isinstance(source, tuple) else (source,)
                found = tuple(self.folder / file for file in files)
                result = self.comparison(index, found if isinstance(source, tuple) else found[0])
                result.name, result.files = str(files[0]), list(map(str, files[: len(result.files)]))
        except OrtopsError as error:
            result = error
        return {"result": cloudpickle.dumps(result)}

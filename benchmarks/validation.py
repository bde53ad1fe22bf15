"""What validation costs beyond running the two models: `python -m benchmarks.validation`."""

import time

import numpy as np
from onnx import parser

from ortops.validation import Cuts, validate

MODEL = parser.parse_model("""
    <ir_version: 9, opset_import: ["": 18]>
    through (float[M, 6] rows) => (float[M, 6] detections) { detections = Identity (rows) }
""")


def milliseconds_per_image(count: int, classes: int, shift: float) -> float:
    """The reference gives the model's detections in reverse, moved by `shift` pixels."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 1000, (count, 2))
    columns = [
        rng.integers(0, classes, count),
        rng.random(count),
        corners,
        corners + rng.uniform(20, 200, (count, 2)),
    ]
    feeds = {"rows": np.column_stack(columns).astype(np.float32)}
    images = max(5000 // count, 1)
    cuts = Cuts(scores=[0.05], overlaps=[0.5], top_k=[count])
    start = time.perf_counter()
    validate(
        MODEL, lambda rows: rows[::-1] + np.array([0, 0, 1, 1, 1, 1]) * shift, [feeds] * images, cuts=cuts
    )
    return 1000 * (time.perf_counter() - start) / images


if __name__ == "__main__":
    print("detections  classes  all equal, ms  all moved, ms")
    for count, classes in ((10, 80), (100, 80), (300, 80), (1000, 1), (5000, 1)):
        equal, moved = (milliseconds_per_image(count, classes, shift) for shift in (0, 1))
        print(f"{count:10}  {classes:7}  {equal:13.1f}  {moved:13.1f}")

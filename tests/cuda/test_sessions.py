"""Streams, graphs and the lifetime of sessions."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import helper, numpy_helper

import ortops
from ortops import ops
from support import cuda
from support.calls import Backend, assert_same, call
from support.graphs import parse
from support.strategies import normal
from support.strategies.detection import generate_proposals
from support.strategies.roi import random_boxes


def model_of(nodes, **constants):
    """A graph from `x` and `rois` to `y`."""
    model = parse("(float[] x, float[] rois) => (float[] y) {}")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(map(numpy_helper.from_array, constants.values(), constants))
    return model


def indexed_boxes(rng, count, side):
    return np.column_stack([np.zeros(count, np.float32), random_boxes(rng, count, side, side)])


@pytest.mark.parametrize("callers_stream", [False, True][: 1 + cuda.REAL_PROVIDER])
def test_runs_in_order_between_standard_nodes(backend, callers_stream):
    rng = np.random.default_rng(0)
    channels, side, runs = (8, 6, 20) if backend.emulated else (128, 64, 200)
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["map"], pads=[1] * 4),
        *ops.RoiPool(x="map", rois="rois", y="pooled", pooled_height=7, pooled_width=7).nodes(),
        helper.make_node("Relu", ["pooled"], ["y"]),
    ]
    model = model_of(nodes, w=normal(rng, channels, channels, 3, 3) / channels)
    stream = {"user_compute_stream": str(cuda.stand_in().StandInStream())} if callers_stream else {}
    on_cuda, on_cpu = backend.session(model, **stream), Backend().session(model)
    for _ in range(runs):
        feeds = {"x": normal(rng, 1, channels, side, side), "rois": indexed_boxes(rng, side, side)}
        assert_same(on_cuda.run(None, feeds), on_cpu.run(None, feeds), 1e-4, 1e-4)


def test_replayed_graph_follows_new_boxes():
    rng = np.random.default_rng(1)
    model = model_of(
        [
            *ops.RoiPool(x="x", rois="rois", y="pooled", pooled_height=3, pooled_width=3).nodes(),
            *ops.Reduce(x="pooled", y="y", axes=[2, 3]).nodes(),
        ]
    )
    feeds = {"x": normal(rng, 1, 12, 9, 9), "rois": indexed_boxes(rng, 8, 9)}
    reference = ortops.reference.evaluator(model)
    bound = cuda.Bound(model, feeds, reference.run(None, feeds), graph=True)
    bound.capture()
    for bad_row in (1, 5):
        rois = indexed_boxes(rng, 8, 9)
        [expected] = reference.run(None, feeds | {"rois": rois})
        rois[bad_row, 0], expected[bad_row] = 7, np.nan
        bound.inputs["rois"].write(rois)
        bound.replay()
        assert_same(bound.read(), [expected], 1e-5, 1e-5)


@pytest.mark.skipif(cuda.REAL_PROVIDER, reason="it captures by itself")
def test_one_capture_after_another():
    for value in (1, 2):
        x = np.full((2, 3), value, np.float32)
        example = call("BiasActivation", x=x, residual=x)
        bound = cuda.Bound(example.model(), example.feeds, [x], graph=True)
        bound.capture()
        bound.replay()
        assert_same(bound.read(), [2 * x])


@pytest.mark.skipif(cuda.REAL_PROVIDER, reason="it leaves its stream capturing after a failed run")
@pytest.mark.parametrize(
    "example",
    [
        *(
            call(op, boxes=np.float32([[[0, 0, 5, 5]]]), scores=np.float32([[[0.9]]]))
            for op in ("MultiClassNms", "MatrixNms", "GreedyNms")
        ),
        generate_proposals(np.random.default_rng(0), 1, 2, 3, 3, False),
        call("GumbelSoftmax", x=np.zeros((2, 3), np.float32)),
    ],
    ids=lambda example: example.op,
)
def test_what_cannot_be_replayed_refuses_capture(backend, example):
    bound = cuda.Bound(example.model(), example.feeds, backend.run(example), graph=True)
    with pytest.raises(Exception, match=f"{example.op}: cannot be captured in a CUDA graph, because"):
        bound.capture()
    bound.run()


def test_exit_with_a_session_alive():
    script = """
import gc, numpy as np
from support.calls import call
from support.cuda import CudaBackend
example = call("RoiPool", x=np.arange(16, dtype="f").reshape(1, 1, 4, 4), rois=np.float32([[0, 0, 2, 2]]))
for _ in range(2):
    session = None
    gc.collect()
    session = CudaBackend().session(example.model())
    print(session.run(None, example.feeds)[0].item())
"""
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split() == ["10.0"] * 2

"""A small detector for the tests of CUDA graphs, and a CUDA provider that the CPU plays."""

import threading
import time
from functools import partial

import numpy as np
import onnx
import onnxruntime

from ortops.graph.protos import all_nodes
from ortops.runtime import card, cuda, replay, session
from support.graphs import parse

CPU = "CPUExecutionProvider"
_WAITING = {"If", "Loop", "NonZero", "NonMaxSuppression", "GreedyNms"}


def detector():
    """`rows` are trimmed by a count that depends on the image, and the other outputs are not."""
    layers = " ".join(f"c{i} = Conv<pads=[1,1,1,1]>(x{i}, w) x{i + 1} = Tanh(c{i})" for i in range(8))
    model = parse(f"""(float[1, 4, H, W] x0) => (float[K] rows, float[1, 4, H, W] x8, int64[4] sizes)
        <int64[1] flat = {{-1}}, int64[1] start = {{0}}, float zero = {{0}}> {{
        {layers}
        scores = Reshape(x8, flat)
        passes = Greater(scores, zero)
        ones = Cast<to=6>(passes)
        total = ReduceSum(ones)
        count = Cast<to=7>(total)
        rows = Slice(scores, start, count)
        sizes = Shape(x4)
    }}""")
    weights = np.random.default_rng(0).standard_normal((4, 4, 3, 3), np.float32) / 6
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def picture(seed, side=8):
    return {"x0": np.random.default_rng(seed).standard_normal((1, 4, side, side), np.float32)}


class OnTheCard:
    """A tensor of another library, as DLPack shows it."""

    def __init__(self, array, index=0):
        self.__dlpack__, self.index = array.__dlpack__, index

    def __dlpack_device__(self):
        return 2, self.index


class FakeCuda:
    """Follows the rules of ONNX Runtime's CUDA provider for graphs, and fails where a card would go wrong.

    A graph belongs to a thread. A replay ignores the binding that it is given, and uses the captured
    addresses. A capture fails if another thread works meanwhile, or if the model waits for the card.
    """

    def __init__(self, monkeypatch):
        self.settings, self.captures, self.replays, self.fault = [], 0, 0, None
        self._working = set()
        real = onnxruntime.InferenceSession
        for name in ("_create_inference_session", "run_with_iobinding", "run"):
            monkeypatch.setattr(real, name, self._replacing(getattr(real, name), name.lstrip("_")))
        monkeypatch.setattr(cuda, "problem", lambda device_id=0: None)
        monkeypatch.setattr(replay, "_ON_CARDS", ())  # Another test may have imported one.
        monkeypatch.setattr(session, "Card", partial(card.Card, kind="cpu"))

    def _replacing(self, original, name):
        def method(owner, *arguments):
            self._working.add(threading.get_ident())
            try:
                return getattr(self, name)(partial(original, owner), owner, *arguments)
            finally:
                self._working.discard(threading.get_ident())

        return method

    def create_inference_session(self, create, owner, providers, provider_options, disabled=None):
        chosen = dict(each if isinstance(each, tuple) else (each, {}) for each in providers or ())
        owner.graphs = {} if chosen.get(cuda.PROVIDER, {}).get("enable_cuda_graph") else None
        if owner.graphs is not None:
            kinds = {node.op_type for node in all_nodes(onnx.load_from_string(owner._model_bytes))}
            if kinds & _WAITING or self.fault == "refused":
                raise RuntimeError("This session cannot use the graph capture feature")
        create([CPU], None, disabled)
        if cuda.PROVIDER in chosen:
            self.settings.append(chosen[cuda.PROVIDER])
            owner._providers = [cuda.PROVIDER, CPU]

    def run(self, run, owner, *arguments):
        assert owner.graphs is None, "a graph would keep the addresses of temporary copies"
        return run(*arguments)

    def run_with_iobinding(self, run, owner, binding, options=None):
        if owner.graphs is None or (options and options.get_run_config_entry("gpu_graph_id") == "-1"):
            return run(binding, options)
        if (thread := threading.get_ident()) not in owner.graphs:
            owner.graphs[thread] = self._capture(owner, binding)
        else:
            self.replays += 1
            if self.fault == "replay fails":
                raise RuntimeError("an illegal memory access was encountered")
            if self.fault == "frozen":
                return None
        return run(owner.graphs[thread])

    def _capture(self, owner, binding):
        time.sleep(0.01)
        if self.fault == "capture fails" or len(self._working) > 1:
            raise RuntimeError("operation not permitted when stream is capturing")
        self.captures += 1
        graph = owner.io_binding()
        for bind, values in [
            (graph.bind_input, binding._bound_inputs),
            (graph.bind_output, binding._bound_outputs),
        ]:
            for name, value in values.items():
                bind(name, "cpu", 0, value.element_type(), value.shape(), value.data_ptr())
        return graph

"""Telling a tie in a suppression from a fault, by running the model again with the tie broken otherwise.

Of two overlapping boxes with the same score, rounding decides which is kept. In the outputs that looks like
a box that has moved. But only after a tie can the model give the reference's box when its scores are nudged.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx
import onnxruntime as ort

from ortops.errors import OrtopsError, blaming
from ortops.graph.protos import all_nodes, parse_nodes
from ortops.inputs import Feeds
from ortops.validation.layouts import Outputs
from ortops.validation.matching import ImageResult, Kind
from ortops.validation.onnx_model import LoadsLazily, OnnxModel
from ortops.validation.settings import Tolerances

_SCORE_INPUT = {"NonMaxSuppression": 1, "GreedyNms": 1, "MultiClassNms": 1, "GenerateProposals": 0}
# Shares of the score tolerance. A large nudge turns every tie, and a small one turns nothing else.
# They repeat, because all the ties of an image must fall the right way in one run.
_NUDGES = (0.25, 0.025, 0.0025) * 6
_MOST_FAILURES = 20
_FACTORS = "ortops_factors"
_PERIOD = 4099  # A prime, so that no two boxes of a grid keep meeting the same factor.

_NUDGE = f"""
    @zero = Constant <value = int64 {{0}}> ()
    @one = Constant <value = int64 {{1}}> ()
    @period = Constant <value = int64 {{{_PERIOD}}}> ()
    @size = Size (@scores)
    @shape = Shape (@scores)
    @positions = Range (@zero, @size, @one)
    @places = Mod (@positions, @period)
    @flat = Gather ({_FACTORS}, @places)
    @factors = Reshape (@flat, @shape)
    @nudged = Mul (@scores, @factors)
"""

Matcher = Callable[[Outputs, Tolerances], list[ImageResult]]
Failures = dict[int, set[object]]
"""For each image of a batch, the boxes that fail."""


@dataclass
class TieBreaker(LoadsLazily):
    model: OnnxModel
    tolerances: Tolerances

    def excuse(self, images: list[ImageResult], feeds: Feeds, match: Matcher) -> list[ImageResult]:
        """Calls the failures of an image ties if it has none at all once the scores are nudged."""
        suspects = {index: _failing(image) for index, image in enumerate(images) if _has_few_failures(image)}
        if not (suspects and self._suppresses):
            return images
        random, tied = np.random.default_rng(0), set[int]()
        for share in _NUDGES:
            nudges = random.uniform(-1, 1, _PERIOD)
            try:
                up, down = (self._run(feeds, match, sign * nudges, share) for sign in (1, -1))
            except OrtopsError:  # As for scores that are not float32. Without evidence the failures stand.
                break
            for index, boxes in list(suspects.items()):
                sides = up.get(index, boxes), down.get(index, boxes)
                # If both agree with the reference, it was not the nudge that helped.
                if sides.count(set()) == 1:
                    tied.add(index)
                # A box that fails both ways owes that to no tie.
                if index in tied or (share == max(_NUDGES) and boxes.intersection(*sides)):
                    del suspects[index]
            if not suspects:
                break
        return [
            _excused(image) if index in tied else replace(image, may_be_tied=index in suspects)
            for index, image in enumerate(images)
        ]

    def _run(self, feeds: Feeds, match: Matcher, nudges: np.ndarray, share: float) -> Failures:
        if self._nudged_session is None:
            raise OrtopsError("the scores cannot be nudged")
        factors = (1 + nudges * share * self.tolerances.score).astype(np.float32)
        with blaming("the nudged model failed"):
            arrays = self._nudged_session.run(None, feeds | {_FACTORS: factors})
        # The nudge counts against the tolerance.
        narrower = replace(self.tolerances, score=self.tolerances.score * (1 - share))
        images = match(dict(zip(self.model.output_names, arrays, strict=True)), narrower)
        return dict(enumerate(map(_failing, images)))

    @cached_property
    def _suppresses(self) -> bool:
        return any(node.op_type in _SCORE_INPUT for node in all_nodes(self.model.proto))

    @cached_property
    def _nudged_session(self) -> ort.InferenceSession | None:
        model = onnx.ModelProto()
        model.CopyFrom(self.model.proto)
        factors = onnx.helper.make_tensor_value_info(_FACTORS, onnx.TensorProto.FLOAT, [_PERIOD])
        model.graph.input.append(factors)
        with suppress(OrtopsError):
            if _insert_nudges(model.graph, 0):
                return self.model.open(model, ort.SessionOptions())
        return None


def _insert_nudges(graph: onnx.GraphProto, count: int) -> int:
    """Multiplies the scores that enter each suppression by the factors, and counts on for each."""
    for position, node in reversed(list(enumerate(graph.node))):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                count = _insert_nudges(attribute.g, count)
        if (index := _SCORE_INPUT.get(node.op_type)) is not None:
            count += 1
            prefix = f"ortops_nudge_{count}_"
            source = onnx.helper.make_node("Identity", [node.input[index]], [f"{prefix}scores"])
            node.input[index] = f"{prefix}nudged"
            for new in reversed([source, *parse_nodes(_NUDGE.replace("@", prefix))]):
                graph.node.insert(position, new)
    return count


def _has_few_failures(image: ImageResult) -> bool:
    return 0 < image.failures <= _MOST_FAILURES and not image.counts[Kind.RESCORED]


def _failing(image: ImageResult) -> set[object]:
    """The boxes that fail, in a form that stays the same from one run to the next."""
    return {
        image.candidate.boxes[each.candidate].tobytes() if each.reference is None else each.reference
        for each in image.matches
        if each.kind.is_failure
    }


def _excused(image: ImageResult) -> ImageResult:
    matches = [each._replace(kind=Kind.TIED) if each.kind.is_failure else each for each in image.matches]
    return replace(image, matches=matches)

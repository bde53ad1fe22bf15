"""Showing that a box sits at one of the graph's own cuts, by running the model with that cut moved a little.

A lost box is borderline if such a run gives it: then the model did compute that box, with its class, and only
that node kept it out. An extra box is borderline if such a run drops it. A box that is really wrong is in
every run or in none, so no guess about what a node means can excuse a fault.

Runs come in pairs that move the cut in opposite ways, and only what differs between the two counts. Otherwise
a change to the graph that happens to avoid a fault in the runtime would be taken for the effect of a cut.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, cycle, islice

import numpy as np
import onnx
import onnxruntime as ort

from ortops.errors import OrtopsError, blaming
from ortops.inputs import Feeds
from ortops.validation.cuts import BOX_FACTORS, PERIOD, SCORE_FACTORS, Decisions, Threshold
from ortops.validation.detections import Detections
from ortops.validation.geometry import iou
from ortops.validation.kinds import Kind, is_any
from ortops.validation.matching import ALONE, SAME_OBJECT_IOU, Matching
from ortops.validation.onnx_model import LoadsLazily, OnnxModel
from ortops.validation.pairing import neighbours
from ortops.validation.reading.layout import Outputs
from ortops.validation.settings import Tolerances

Matcher = Callable[[Outputs, Tolerances], list[Matching]]

# Shares of the score tolerance. A large nudge turns every tie, and a small one turns nothing else.
_NUDGES = (0.25, 0.025, 0.0025)
_BOX_NUDGE = 4e-7  # A few of float32's roundings.
# One trial finds a single tie. A chain of them must all fall the right way in one run, so an image that has
# shown a first borderline box gets more, unless a share of the detections may differ anyway.
_MOST_TRIALS = 100
_LONGEST_CHAIN = 8
_PATIENCE = 12
# An image with more failures than this, and than matches, is not worth any runs.
_MOST_FAILURES = 20


@dataclass(frozen=True)
class _Trial:
    """Two runs, of which `run` takes the direction: 1 or -1."""

    kind: Kind
    cause: str
    run: Callable[[int], Outputs]
    share: float = 0.0
    """Of the score tolerance, by which the outputs may have been moved."""
    is_a_retry: bool = False


@dataclass
class Reruns(LoadsLazily):
    model: OnnxModel
    tolerances: Tolerances

    def excuse(self, images: list[Matching], feeds: Feeds, match: Matcher) -> None:
        """Changes the kind of each failure that some trial explains."""
        suspects = [index for index, image in enumerate(images) if _has_few_failures(image)]
        if not (suspects and self._decisions.exist):
            return
        last_progress: dict[int, int] = {}
        # Without evidence the failures stand, whatever keeps a changed graph from being built or run.
        with suppress(OrtopsError):
            for number, trial in enumerate(chain(self._threshold_trials(feeds), self._nudge_trials(feeds))):
                suspects = [index for index in suspects if images[index].fails.any()]
                if trial.is_a_retry:
                    suspects = [
                        each
                        for each in suspects
                        if each in last_progress
                        and _deserves_a_retry(images[each], number - last_progress[each])
                    ]
                if not suspects:
                    break
                narrower = replace(self.tolerances, score=self.tolerances.score * (1 - trial.share))
                with suppress(OrtopsError):
                    up, down = (match(trial.run(sign), narrower) for sign in (1, -1))
                    for index in (index for index in suspects if index < min(len(up), len(down))):
                        shown = _shown_by(images[index], up[index], down[index])
                        if _explain(images[index], shown, trial):
                            last_progress[index] = number

    def _threshold_trials(self, feeds: Feeds) -> Iterator[_Trial]:
        def run(threshold: Threshold, sign: int) -> Outputs:
            step = sign * (self.tolerances.iou_margin if threshold.kind == "iou" else self.tolerances.score)
            return self._run((threshold, sign), partial(self._decisions.shifted, threshold, step), feeds)

        for threshold, nodes in self._decisions.thresholds.items():
            kind = Kind.AT_OVERLAP if threshold.kind == "iou" else Kind.AT_SCORE
            value = "the threshold" if threshold.value is None else f"{threshold.value:.4g}"
            yield _Trial(kind, f"{value} in {_listed(nodes)}", partial(run, threshold))

    def _nudge_trials(self, feeds: Feeds) -> Iterator[_Trial]:
        def run(nudges: np.ndarray, sign: int) -> Outputs:
            scores, boxes = (1 + sign * nudges).astype(np.float32)
            return self._run(
                "nudged", self._decisions.nudged, feeds | {SCORE_FACTORS: scores, BOX_FACTORS: boxes}
            )

        random, nodes = np.random.default_rng(0), self._decisions.rankings
        for count, share in enumerate(islice(cycle(_NUDGES), _MOST_TRIALS if nodes else 0)):
            nudges = random.uniform(-1, 1, (2, PERIOD)) * [[share * self.tolerances.score], [_BOX_NUDGE]]
            cause = f"a close call in {_listed(nodes)}"
            yield _Trial(Kind.TIED, cause, partial(run, nudges), share, is_a_retry=count >= len(_NUDGES))

    def _run(self, key: object, build: Callable[[], onnx.ModelProto], feeds: Feeds) -> Outputs:
        if key not in self._sessions:
            self._sessions[key] = None  # So that a graph that cannot be loaded is tried only once.
            self._sessions[key] = self.model.open(build())
        if self._sessions[key] is None:
            raise OrtopsError("the changed model cannot be loaded")
        with blaming("the changed model failed"):
            return dict(zip(self.model.output_names, self._sessions[key].run(None, feeds), strict=True))

    @cached_property
    def _decisions(self) -> Decisions:
        return Decisions(self.model.proto)

    @cached_property
    def _sessions(self) -> dict[object, ort.InferenceSession]:
        return {}


def _explain(image: Matching, shown: np.ndarray, trial: _Trial) -> bool:
    """A tie with the last box of the other side is named after the top-k cut that it must be."""
    is_last = np.zeros(len(image.kinds), bool)
    if trial.kind == Kind.TIED and len(image.candidate) == len(image.reference):
        last = max(image.candidate.scores.min(), image.reference.scores.min())
        is_last = is_any(image.kinds, Kind.LOST, Kind.EXTRA) & (
            image.scores <= last + image.criteria.tolerances.score
        )
    is_new = image.explain(shown & is_last, Kind.AT_TOP_K, trial.cause)
    return image.explain(shown & ~is_last, trial.kind, trial.cause) or is_new


def _shown_by(image: Matching, up: Matching, down: Matching) -> np.ndarray:
    """For each side of each entry, whether just one of the two runs mends it."""
    is_given = [np.isin(image.theirs, run.theirs[is_any(run.kinds, Kind.MATCHED)]) for run in (up, down)]
    suspects = image.fails & (image.ours != ALONE)
    extra = image.candidate[image.ours[suspects]]
    is_gone = [~_is_still_there(extra, run) for run in (up, down)]
    is_dropped = np.zeros_like(suspects)
    for run, here, there in zip((up, down), is_gone, is_gone[::-1], strict=True):
        # A list that stays too long has only swapped its last box for another.
        if len(run.candidate) >= len(image.candidate) > len(image.reference):
            here = here & (extra.scores > run.candidate.scores.min() + image.criteria.tolerances.score)
        is_dropped[suspects] |= here & ~there
    return np.stack([is_dropped, is_given[0] != is_given[1]])


def _is_still_there(extra: Detections, run: Matching) -> np.ndarray:
    """Also where another wrong box on the same object, with about the same score, has taken its place."""
    wrong, tolerances = run.candidate[run.ours[run.fails & (run.ours != ALONE)]], run.criteria.tolerances
    rows, columns = neighbours(extra.boxes, wrong.boxes, SAME_OBJECT_IOU, tolerances.box)
    a, b = extra.boxes[rows], wrong.boxes[columns]
    is_near = (iou(a, b) >= SAME_OBJECT_IOU) | (np.abs(a - b) <= tolerances.box).all(axis=1)
    is_near &= np.abs(extra.scores[rows] - wrong.scores[columns]) <= tolerances.score
    return np.isin(np.arange(len(extra)), rows[is_near])


def _has_few_failures(image: Matching) -> bool:
    return 0 < image.fails.sum() <= max(_MOST_FAILURES, is_any(image.kinds, Kind.MATCHED).sum())


def _deserves_a_retry(image: Matching, idle_trials: int) -> bool:
    """While trials still explain boxes, or while what is left can be a chain of ties.

    Ties swap a few boxes for others. Several boxes in place with other scores are a real fault.
    """
    rescored = (image.fails & is_any(image.kinds, Kind.RESCORED)).sum()
    is_promising = idle_trials <= _PATIENCE or image.fails.sum() <= _LONGEST_CHAIN
    return is_promising and rescored <= 1 and not image.criteria.tolerances.share


def _listed(nodes: list[str]) -> str:
    return nodes[-1] if len(nodes) == 1 else f"{nodes[-1]} or one of {len(nodes) - 1} other nodes"

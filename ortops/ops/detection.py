"""Operators that choose among boxes, and the attention of DETR-style detectors."""

from collections.abc import Sequence
from typing import Any, Literal

from ortops.ops.fields import (
    COORDINATE,
    INT32,
    INT64,
    THRESHOLD,
    Input,
    Output,
    Require,
    attribute,
    one_element,
)
from ortops.ops.operator import Operator
from ortops.ops.suppression import Suppression

_FEW_BOXES = "fewer than 2^31 boxes"
_FEW_SCORES = "fewer than 2^31 scores for each image"

_DETECTIONS = "Rows `(label, score, x1, y1, x2, y2)`, image after image."
_COUNTS = "How many rows belong to each image."

MOST_PADDED_ROWS = 1 << 20
_PADDED_DETECTIONS = "Rows `(label, score, x1, y1, x2, y2)`. Padding has the label -1, and zeros."
_PADDED_INDEX = "Each row's box in `boxes.reshape(-1, 4)`, or -1."


class _PaddleNms(Operator):
    score_threshold: float = attribute("Only greater scores are candidates.", default=0.0)
    nms_top_k: int = attribute("Candidates for each class, or -1 for all.", default=-1, at_least=-1)
    keep_top_k: int = attribute("Detections for each image, or -1 for all.", default=-1, at_least=-1)
    normalized: bool = attribute("If 0, a side from `a` to `b` is `b - a + 1` long.", default=True)
    background_label: int = attribute("A class to leave out, or -1.", default=-1, at_least=-1)


class MultiClassNms(_PaddleNms):
    """Greedy non-maximum suppression within each class, as Paddle's `multiclass_nms3`.

    | form | `boxes` | `scores` | `rois_num` | order within a class |
    | --- | --- | --- | --- | --- |
    | classes share their boxes | `[N, M, 4]` | `[N, C, M]` | absent | by falling score |
    | a box for each class (R-CNN) | `[R, C, 4]` | `[R, C]` | `[N]` | by row of `boxes` |

    The best `nms_top_k` candidates of a class are visited by falling score. One is kept if its overlap with
    each box kept so far is at most `t`. That starts at `nms_threshold`, and is multiplied by `nms_eta` after
    each kept box while it is above 0.5. An image's best `keep_top_k` survivors are then listed by label.
    On equal scores the lower label wins, then the lower box. A NaN score is never a candidate.

        e       = 0 if normalized, else 1
        area    = (x2 - x1 + e) * (y2 - y1 + e), or 0 if x2 < x1 or y2 < y1
        shared  = (min(x2) - max(x1) + e) * (min(y2) - max(y1) + e)
        overlap = shared / (area + other area - shared), or 0 if either box starts after the other ends

    As in Paddle, an overlap of NaN suppresses. Touching boxes without area give one, as does a NaN corner.
    """

    conditions = [
        Require("scores", "rois_num or (len(S) == 2 and S[1] == B)", "shape [N, C, M] for boxes [N, M, 4]"),
        Require(
            "scores",
            "not rois_num or (len(S) == 1 and S[0] == B)",
            "shape [R, C] for boxes [R, C, 4] when rois_num is given",
        ),
        Require("boxes", "A * B < 1 << 31", _FEW_BOXES),
        Require("scores", "rois_num or S[0] * B < 1 << 31", _FEW_SCORES),
    ]
    has_shape_rule = True  # `counts` is [N] when `rois_num` is given, else [A].
    suppression = Suppression(
        boxes="boxes",
        scores="scores",
        kept=("detections", "index"),
        score_threshold="score_threshold",
        iou_threshold="nms_threshold",
        candidates_per_class="nms_top_k",
        kept_per_image="keep_top_k",
    )

    boxes: str = Input("A B 4", "Corners `(x1, y1, x2, y2)`.", COORDINATE)
    scores: str = Input("A *S", "The score of each box in each class.")
    rois_num: str | None = Input("N", "How many of the R rows belong to each image.", INT32, default=None)
    detections: str = Output("K 6", _DETECTIONS, COORDINATE)
    counts: str = Output(None, _COUNTS, INT32)
    index: str | None = Output("K 1", "Each row's box in `boxes.reshape(-1, 4)`.", INT32, default=None)
    nms_threshold: float = attribute("The greatest overlap that is allowed.", default=0.3, at_least=0)
    nms_eta: float = attribute("Below 1, it tightens the threshold.", default=1.0, at_least=0)


class MatrixNms(_PaddleNms):
    """Lowers the scores of overlapping boxes within each class, as Paddle's `matrix_nms`.

    The best `nms_top_k` candidates of a class are ranked by falling score, the lower box first on a tie.
    With the overlap of `MultiClassNms`, for box `i` and each box `j` ranked before it:

        worst[i] = the greatest of 0 and overlap(i, j)
        linear:    decay = (1 - overlap(i, j)) / (1 - worst[j])          in float64
        gaussian:  decay = exp((worst[j]^2 - overlap(i, j)^2) * gaussian_sigma)
        score[i] is multiplied by the least of 1 and these decays

    NaN is passed over in both searches, and a NaN score is never a candidate. Of the new scores above
    `post_threshold`, an image lists its best `keep_top_k` by falling score; on a tie the lower label comes
    first, then the earlier rank.
    """

    conditions = [
        Require("boxes", "N * M < 1 << 31", _FEW_BOXES),
        Require("scores", "C * M < 1 << 31", _FEW_SCORES),
    ]
    suppression = Suppression(
        boxes="boxes",
        scores="scores",
        kept=("detections", "index"),
        score_threshold="score_threshold",
        final_score_threshold="post_threshold",
        candidates_per_class="nms_top_k",
        kept_per_image="keep_top_k",
    )

    boxes: str = Input("N M 4", "Corners `(x1, y1, x2, y2)`.", COORDINATE)
    scores: str = Input("N C M", "The score of each box in each class.")
    detections: str = Output("K 6", _DETECTIONS, COORDINATE)
    counts: str = Output("N", _COUNTS, INT32)
    index: str | None = Output("K 1", "Each row's box in `boxes.reshape(-1, 4)`.", INT32, default=None)
    post_threshold: float = attribute("Only greater new scores are kept.", default=0.0)
    use_gaussian: bool = attribute("The gaussian decay in place of the linear one.", default=False)
    gaussian_sigma: float = attribute("How fast the gaussian decay falls.", default=2.0)


class GenerateProposals(Operator):
    """The last step of a region proposal network, as Paddle's `generate_proposals` (`_v2` in old models).

    An image's best `pre_nms_top_n` anchors are moved by their deltas. Along x, and likewise along y:

        e      = 1 if pixel_offset, else 0
        width  = x2 - x1 + e
        centre = (variance * dx) * width + (x1 + width / 2)
        half   = exp(min(variance * dw, log(1000 / 16))) * width / 2
        the box runs from centre - half to centre + half - e, each cut to 0 .. image width - e

    A box is dropped unless both sides (`x2 - x1 + e`) reach `max(min_size, 1)` and, with `pixel_offset`, its
    centre is within the image; so is a box with a NaN. The rest are suppressed as in `MultiClassNms`, and the
    first `post_nms_top_n` are listed by falling score. On equal scores the lower row of `anchors` wins; a NaN
    score ranks above all others. An `nms_threshold` of 0 or less turns off suppression and `post_nms_top_n`.

    An image without proposals has no rows, where Paddle gives it one row of zeros.
    """

    conditions = [Require("scores", "A * H * W < 1 << 31", _FEW_SCORES)]
    suppression = Suppression(
        boxes="deltas",
        scores="scores",
        kept=("rois", "roi_scores"),
        iou_threshold="nms_threshold",
        candidates_per_image="pre_nms_top_n",
        kept_per_image="post_nms_top_n",
    )

    scores: str = Input("N A H W", "The score of each of the A anchors at each place.")
    deltas: str = Input("N 4*A H W", "`(dx, dy, dw, dh)` for each anchor.")
    im_shape: str = Input("N 2", "Each image's height and width.", COORDINATE)
    anchors: str = Input("H*W*A 4", "Corners `(x1, y1, x2, y2)`; A varies fastest, then W.", COORDINATE)
    variances: str | None = Input("H*W*A 4", "Factors of the deltas; 1 if absent.", COORDINATE, default=None)
    rois: str = Output("K 4", "The proposals, image after image.", COORDINATE)
    roi_scores: str = Output("K 1", "Their scores.")
    rois_num: str = Output("N", _COUNTS, INT32)
    pre_nms_top_n: int = attribute("Candidates for each image; 0 or less for all.", default=6000)
    post_nms_top_n: int = attribute("Proposals for each image; 0 or less for all.", default=1000)
    nms_threshold: float = attribute("The greatest overlap that is allowed.", default=0.5)
    nms_eta: float = attribute("Below 1, it tightens the threshold.", default=1.0, at_least=0)
    min_size: float = attribute("The shortest side that is allowed.", default=0.1)
    pixel_offset: bool = attribute("Count the last pixel of each side.", default=False)


class GreedyNms(Operator):
    """Non-maximum suppression that gives indices: ONNX's `NonMaxSuppression` as ONNX Runtime computes it,
    and torchvision's `nms` and `batched_nms`.

    For each image and class, candidates are visited by falling score, the lower box first on a tie. One is
    kept unless its overlap with a kept box of its group is above `iou_threshold`.

        shared  = (min(x2) - max(x1)) * (min(y2) - max(y1)), or 0 unless both factors are positive
        overlap = shared / (area + other area - shared)

    An overlap of NaN does not suppress. Without `score_threshold`, a NaN score ranks above all others.

    | `box_format` | a box is | as in |
    | --- | --- | --- |
    | `corners` | two opposite corners in any order | ONNX, `center_point_box = 0` |
    | `center` | `(x, y, width, height)` | ONNX, `center_point_box = 1` |
    | `ordered` | `(x1, y1, x2, y2)`; an inverted box overlaps nothing | torchvision |

    ONNX selects nothing when `max_output` is absent. torchvision holds its threshold in float64: round it
    down to float32. Its `batched_nms` is one class with `groups`.
    """

    conditions = [
        Require("boxes", "M < 1 << 31", _FEW_BOXES),
        one_element("max_output", "X"),
        one_element("iou_threshold", "Y"),
        one_element("score_threshold", "Z"),
    ]
    suppression = Suppression(
        boxes="boxes",
        scores="scores",
        kept=("selected",),
        score_threshold="score_threshold",
        iou_threshold="iou_threshold",
        kept_per_class="max_output",
    )

    boxes: str = Input("N M 4", "The boxes.", COORDINATE)
    scores: str = Input("N C M", "The score of each box in each class.")
    max_output: str | None = Input(
        "*X", "The most to keep for each image and class; all if absent.", INT64, default=None, on_host=True
    )
    iou_threshold: str | None = Input(
        "*Y", "From 0 to 1; 0 if absent.", THRESHOLD, default=None, on_host=True
    )
    score_threshold: str | None = Input(
        "*Z", "Only greater scores are candidates; all if absent.", THRESHOLD, default=None, on_host=True
    )
    groups: str | None = Input("N M", "Any number for each box; one group if absent.", INT64, default=None)
    selected: str = Output("K 3", "Rows `(image, class, box)`, by image, class and falling score.", INT64)
    box_format: Literal["corners", "center", "ordered"] = attribute("See the table.", default="corners")


def _padded_rows(doc: str) -> Any:
    return attribute(doc, at_least=1, at_most=MOST_PADDED_ROWS)


class PaddedMultiClassNms(MultiClassNms):
    """`MultiClassNms` with `keep_top_k` rows for each image: its detections, and then padding.

    No size depends on the data, so the CUDA kernel never waits for the card. There, a `rois_num` that is not
    valid gives counts of -1.
    """

    since_version = 2

    detections: str = Output(None, f"[N, keep_top_k, 6]. {_PADDED_DETECTIONS}", COORDINATE)
    index: str | None = Output(None, f"[N, keep_top_k, 1]. {_PADDED_INDEX}", INT32, default=None)
    keep_top_k: int = _padded_rows("Rows for each image.")


class PaddedMatrixNms(MatrixNms):
    """`MatrixNms` with `keep_top_k` rows for each image: its detections, and then padding.

    No size depends on the data, so the CUDA kernel never waits for the card.
    """

    since_version = 2

    detections: str = Output("N keep_top_k 6", _PADDED_DETECTIONS, COORDINATE)
    index: str | None = Output("N keep_top_k 1", _PADDED_INDEX, INT32, default=None)
    keep_top_k: int = _padded_rows("Rows for each image.")


class PaddedGenerateProposals(GenerateProposals):
    """`GenerateProposals` with `post_nms_top_n` rows for each image: its proposals, and then zeros.

    No size depends on the data, so the CUDA kernel never waits for the card. `post_nms_top_n` also holds when
    `nms_threshold` turns suppression off.
    """

    since_version = 2

    rois: str = Output("N post_nms_top_n 4", "The proposals.", COORDINATE)
    roi_scores: str = Output("N post_nms_top_n 1", "Their scores.")
    post_nms_top_n: int = _padded_rows("Rows for each image.")


class PaddedGreedyNms(GreedyNms):
    """`GreedyNms` with `rows` indices for each image and class: the first boxes that it keeps, and then -1.

    No size depends on the data, so the CUDA kernel never waits for the card.
    """

    since_version = 2

    selected: str = Output("N C rows", "The kept boxes by falling score.", INT64)
    counts: str = Output("N C", "How many boxes were kept.", INT32)
    rows: int = _padded_rows("The most to keep for each image and class, whatever `max_output` says.")


class LongTopK(Operator):
    """The `k` greatest values along the last axis, as ONNX's `TopK` gives them. On CUDA the whole card
    works on each row, which suits a few long rows.

    Of equal values, the one with the lower index comes first. A NaN ranks above all others, as in PyTorch.
    """

    since_version = 2
    has_shape_rule = True
    conditions = [Require("x", "len(S) > 0 and S[len(S) - 1] < 1 << 31", "a last axis shorter than 2^31")]

    x: str = Input("*S", "The rows.")
    k: str = Input("1", "From 0 to the length of a row.", INT64, on_host=True)
    values: str = Output(None, "The shape of `x` with a last axis of `k`, in falling order.")
    indices: str = Output(None, "Where each value is in its row.", INT64)


class DeformableAttention(Operator):
    """Multi-scale deformable attention, as in Deformable DETR and RT-DETR: each head of each query is a
    weighted sum of P bilinear samples from a feature pyramid.

    The samples are those of `GridSample` with zero padding and `align_corners = 0`. On a level W wide:

        g = 2 * x - 1 for `unit` coordinates, or x itself for `grid` ones
        column = ((g + 1) * W - 1) / 2                 rows likewise; cells outside the level count as 0

    Locations `[N, Q, H, L, points, 2]` and their weights need only a reshape. A NaN or infinite location
    gives NaN in that head of that query.
    """

    conditions = [
        Require("level_shapes", "1 <= L <= 16", "1 to 16 levels"),
        Require("value", "S * H * D < 1 << 31", "fewer than 2^31 values for each image"),
        Require("weights", "H * P < 1 << 24", "fewer than 2^24 samples for each query"),
        Require(
            "points_per_level",
            "len(points_per_level) == L or (len(points_per_level) == 0 and P % L == 0)",
            "one count for each level, or none if P is a multiple of L",
        ),
    ]

    value: str = Input("N S H D", "D channels for each of H heads, at each cell of each level in turn.")
    level_shapes: str = Input("L 2", "Heights and widths, with S cells in all.", INT64, on_host=True)
    locations: str = Input("N Q H P 2", "Where to sample, as `(x, y)`, level after level.", COORDINATE)
    weights: str = Input("N Q H P", "The weight of each sample.")
    y: str = Output("N Q H*D", "The weighted sums.")
    points_per_level: Sequence[int] = attribute(
        "How many of the P samples each level has; by default, equally many.",
        default=(),
        at_least=0,
        at_most=1 << 24,
    )
    coordinates: Literal["unit", "grid"] = attribute("A level spans 0 to 1, or -1 to 1.", default="unit")

"""The optimizer's steps, in their order."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import onnx

from ortops.errors import OrtopsError, Unsupported
from ortops.graph.collector import collector_paused
from ortops.graph.conversion import convert_opset, inline_functions
from ortops.graph.editing import Editor, Rewrite
from ortops.graph.opsets import NeedsOpset
from ortops.graph.outline import Outline
from ortops.graph.protos import opset_of
from ortops.lowering import lower_in_place
from ortops.lowering.sequences import flatten_lists
from ortops.optimizer.clues import SUPPRESSIONS, may_gain
from ortops.optimizer.for_cuda import fuse_layers
from ortops.optimizer.foreign import TRANSLATIONS
from ortops.optimizer.input_shapes import fix_input_shapes, fixed_sizes
from ortops.optimizer.nhwc import keep_channels_last
from ortops.optimizer.options import InputShapes, Options, Precision, Target
from ortops.optimizer.padding import pad_rows
from ortops.optimizer.precision import set_precision
from ortops.optimizer.record import record_target
from ortops.optimizer.rewrites import REWRITES
from ortops.optimizer.rewrites.top_k import top_k
from ortops.optimizer.stripping import strip_suppression
from ortops.runtime.layout import has_channels_last_kernels
from ortops.runtime.opening import check_loading
from ortops.shapes import write_shapes


def optimize(
    model: onnx.ModelProto,
    target: Target = "any",
    precision: Precision = "float32",
    *,
    input_shapes: InputShapes | None = None,
    opset: int | None = None,
    strip_nms: bool = False,
) -> onnx.ModelProto:
    """A copy of `model` that uses our kernels, or other standard nodes, where that is exact and faster.

    Args:
        model: It is left as it was.
        target: `any` applies what helps on every device, `cpu` and `cuda` all that helps on that one.
            `standard` leaves none of our operators, so that the result needs no library.
        precision: `float16` converts the layers, and keeps boxes, scores, inputs and outputs as they are.
            `tf32` lets CUDA sessions on the result use TF32.
        input_shapes: Sizes to fix, by the name of the input. -1 leaves a size as it is.
        opset: The version of the standard operators. What it cannot express is refused.
        strip_nms: Ends the model before its last suppression, with the boxes and scores that enter it.
    """
    return optimize_and_count(model, Options(target, input_shapes, opset, strip_nms, precision))[0]


def optimize_and_count(model: onnx.ModelProto, options: Options) -> tuple[onnx.ModelProto, Counter[str]]:
    """`optimize`, and how often each change was made."""
    if not isinstance(model, onnx.ModelProto):
        raise OrtopsError(f"expected an onnx.ModelProto, got {type(model).__name__}")
    result = copy.deepcopy(model)
    if counts := optimize_in_place(result, options) + set_precision(result, options.precision):
        record_target(result, options.target)
        return result, counts
    del result  # Protobuf would keep its memory if it were overwritten.
    return copy.deepcopy(model), counts


@collector_paused()
def optimize_in_place(
    model: onnx.ModelProto, options: Options, *, speeding: bool = True, for_session: bool = False
) -> Counter[str]:
    """Always writes the shapes. Without `speeding`, it leaves out the rewrites that only save time.

    It prepares for the precision, which `set_precision` applies once the model has its weights.
    """
    counts, source = Counter[str](), opset_of(model)
    rewrites = [*TRANSLATIONS, *(_rewrites_for(options) if speeding else ())]
    if options.input_shapes:
        counts["input's sizes fixed"] += fix_input_shapes(model, options.input_shapes)
        rewrites.insert(0, fixed_sizes)
    if model.functions and (
        options.strip_nms or may_gain(Outline(model, only_functions=True), options.target)
    ):
        with suppress(Unsupported):  # Their bodies then stay as they are.
            inline_functions(model)
    write_shapes(model)
    if options.opset and options.opset > source:
        convert_opset(model, options.opset)
    if options.strip_nms:
        counts += apply_rewrites(model, TRANSLATIONS)
        counts["suppression removed, with all that follows it"] += strip_suppression(model)
    last: Callable[[Editor], Counter[str]] | None = None
    if speeding and options.target == "cpu" and options.precision != "float16":
        last = keep_channels_last
    elif speeding and options.target == "cuda":
        last = partial(fuse_layers, channels_last=not for_session or has_channels_last_kernels())
        if Outline(model).has(*SUPPRESSIONS):
            counts += apply_rewrites(model, rewrites, pad_rows)
        rewrites.append(top_k)  # Only now, since the padding looks for the standard node.
    counts += apply_rewrites(model, rewrites, last, for_session)
    if options.target == "standard":
        counts.update({f"{name} -> standard nodes": count for name, count in lower_in_place(model).items()})
        counts["list that a loop fills -> tensor"] += flatten_lists(model)
    if options.opset is not None:
        convert_opset(model, options.opset)
    if opset_of(model) != source:
        counts[f"opset {source} -> {opset_of(model)}"] += 1
        if options.opset and not Outline(model).unknown:
            check_loading(model)
    return +counts


def _rewrites_for(options: Options) -> Sequence[Rewrite]:
    """The CPU's own kernels are for float32, so float16 undoes them as the standard target does."""
    if options.precision == "float16" and options.target in ("any", "cpu"):
        return list(dict.fromkeys([*REWRITES["any"], *REWRITES["standard"]]))
    return REWRITES[options.target]


def apply_rewrites(
    model: onnx.ModelProto,
    rewrites: Sequence[Rewrite],
    last: Callable[[Editor], Counter[str]] | None = None,
    for_session: bool = False,
) -> Counter[str]:
    """Repeats until nothing changes, since a rewrite can reveal what another needs. Then comes `last`.

    Inferring shapes takes most of the time, so it is done again only where it can tell something new.
    """
    written, pending, editor = Counter[str](), Counter[str](), Editor(model)
    while True:
        try:
            titles = [rewrite.title for rewrite in rewrites for _ in range(editor.apply(rewrite))]
        except NeedsOpset as need:  # Another library's node has no standard form in so old an opset.
            if need.opset <= editor.opset:
                raise
            convert_opset(model, need.opset)
            pending, editor = Counter(), Editor(model)
            continue
        if not titles:
            break
        pending.update(titles)
        if not editor.knows_every_size():
            editor.write_back()
            write_shapes(model)
            written, pending, editor = written + pending, Counter(), Editor(model)
    if last:
        pending += last(editor)
    if pending:
        editor.write_back()
        # A session needs only the sizes that are fixed. A file also gets the formulas of those that vary.
        if for_session:
            editor.write_types()
        else:
            write_shapes(model)
    return written + pending

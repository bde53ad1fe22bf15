"""The passes of the `cuda` target, each of which walks the whole graph."""

from collections import Counter

from ortops.graph import matching as m
from ortops.graph.editing import Editor
from ortops.ops.convolution import TO_NHWC
from ortops.optimizer.clues import CONVOLUTIONS
from ortops.optimizer.nhwc import keep_channels_last
from ortops.optimizer.nhwc.cuda import CudaKernels
from ortops.optimizer.nhwc.undoing import TIDYING
from ortops.optimizer.products import fuse_after_products
from ortops.optimizer.rewrites.flat_gather import flat_gather


def fuse_layers(editor: Editor, channels_last: bool) -> Counter[str]:
    counts = Counter[str]()
    if channels_last and not _is_channels_last(editor):
        counts = keep_channels_last(editor, CudaKernels())
    if counts:
        for rewrite in TIDYING:
            editor.apply(rewrite)
    counts[flat_gather.title] += editor.apply(flat_gather)  # Padding can follow a GatherND, but not this.
    return counts + fuse_after_products(editor)


def _is_channels_last(editor: Editor) -> bool:
    """Whether a convolution has the form that the pass gives it: no bias, and a transpose after it."""
    return any(
        m.kind(reader) == "Transpose" and m.attribute(reader, "perm") == list(TO_NHWC)
        for node in editor.nodes(*CONVOLUTIONS)
        if m.optional(node, 3 if node.op_type == "DeformConv" else 2) is None
        for reader in node.outputs[0].consumers()
    )

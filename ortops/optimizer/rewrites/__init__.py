"""One idea to a module. Patterns come before the single nodes that they contain."""

from ortops.graph.editing import Rewrite
from ortops.optimizer.input_shapes import computed_sizes
from ortops.optimizer.nhwc.undoing import FROM_CUDA, TO_CHANNELS_FIRST
from ortops.optimizer.options import Target
from ortops.optimizer.rewrites.affine import affine
from ortops.optimizer.rewrites.attention import attention
from ortops.optimizer.rewrites.attention_by_head import attention_by_head
from ortops.optimizer.rewrites.class_candidates import class_candidates
from ortops.optimizer.rewrites.fixed_pads import fixed_pads
from ortops.optimizer.rewrites.hard_swish import hard_sigmoid, hard_swish
from ortops.optimizer.rewrites.lrn import lrn
from ortops.optimizer.rewrites.masked_rows import masked_rows
from ortops.optimizer.rewrites.nms import nms
from ortops.optimizer.rewrites.nms_limit import nms_limit
from ortops.optimizer.rewrites.pasted_masks import pasted_masks
from ortops.optimizer.rewrites.pooled_lrn import pooled_lrn
from ortops.optimizer.rewrites.pyramid import pyramid
from ortops.optimizer.rewrites.residual_norm import residual_add, residual_norm
from ortops.optimizer.rewrites.roi_align import roi_align
from ortops.optimizer.rewrites.roi_pool import roi_pool
from ortops.optimizer.rewrites.row_scatter import row_scatter
from ortops.optimizer.rewrites.rows_first import rows_first
from ortops.optimizer.rewrites.short_broadcast import plain_broadcast, short_broadcast
from ortops.optimizer.rewrites.short_softmax import plain_softmax, short_softmax

_TO_OURS = (
    lrn,
    pooled_lrn,
    roi_pool,
    pyramid,
    roi_align,
    class_candidates,
    nms,
    attention,
    attention_by_head,
)
_EVERYWHERE = (nms_limit, row_scatter, rows_first, masked_rows, hard_swish, hard_sigmoid, affine)
# These trade one node for several, or avoid a fusion. On a GPU each would cost launches.
_FOR_THE_CPU = (fixed_pads, residual_norm, short_softmax, short_broadcast)
_FOR_CUDA = (pasted_masks, computed_sizes)
_BACK_FROM_THE_CPU = (*TO_CHANNELS_FIRST, residual_add, plain_softmax, plain_broadcast)

REWRITES: dict[Target, tuple[Rewrite, ...]] = {
    "any": (*_TO_OURS, *_EVERYWHERE),
    "cpu": (*_TO_OURS, *_EVERYWHERE, *_FOR_THE_CPU, *FROM_CUDA),
    "cuda": (*_TO_OURS, *_EVERYWHERE, *_BACK_FROM_THE_CPU, *_FOR_CUDA),
    "standard": (*_EVERYWHERE, *_BACK_FROM_THE_CPU, *FROM_CUDA),
}

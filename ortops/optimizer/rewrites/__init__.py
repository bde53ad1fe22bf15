"""One rewrite to a module. Patterns come before the single nodes that they contain."""

from ortops.optimizer.rewrites.affine import affine
from ortops.optimizer.rewrites.attention import attention
from ortops.optimizer.rewrites.attention_by_head import attention_by_head
from ortops.optimizer.rewrites.class_candidates import class_candidates
from ortops.optimizer.rewrites.hard_swish import hard_sigmoid, hard_swish
from ortops.optimizer.rewrites.lrn import lrn
from ortops.optimizer.rewrites.nms import nms
from ortops.optimizer.rewrites.nms_limit import nms_limit
from ortops.optimizer.rewrites.pooled_lrn import pooled_lrn
from ortops.optimizer.rewrites.pyramid import pyramid
from ortops.optimizer.rewrites.residual_norm import residual_norm
from ortops.optimizer.rewrites.roi_align import roi_align
from ortops.optimizer.rewrites.roi_pool import roi_pool
from ortops.optimizer.rewrites.row_scatter import row_scatter
from ortops.optimizer.rewrites.short_broadcast import short_broadcast
from ortops.optimizer.rewrites.short_softmax import short_softmax

REWRITES = (
    lrn,
    pooled_lrn,
    roi_pool,
    pyramid,
    row_scatter,
    roi_align,
    class_candidates,
    nms,
    nms_limit,
    attention,
    attention_by_head,
    hard_swish,
    hard_sigmoid,
    affine,
    residual_norm,
    short_softmax,
    short_broadcast,
)

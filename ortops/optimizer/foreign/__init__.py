"""Translates the custom nodes of MMDeploy and TensorRT into ours or standard ones."""

from ortops.optimizer.foreign.batched_nms import batched_nms
from ortops.optimizer.foreign.efficient_nms import efficient_nms
from ortops.optimizer.foreign.roi_align import multi_level_roi_align
from ortops.optimizer.foreign.sampling import grid_sampler, modulated_deform_conv

TRANSLATIONS = (grid_sampler, modulated_deform_conv, multi_level_roi_align, batched_nms, efficient_nms)

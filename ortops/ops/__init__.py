"""The operators of the `ai.ortops` domain. Each class declares one and builds its nodes.

>>> [node] = RoiPool(x="features", rois="boxes", y="pooled", pooled_height=7, pooled_width=7).nodes()
"""

from ortops.ops.convolution import FusedLinear, NhwcConv2d, NhwcConvTranspose, NhwcDeformConv
from ortops.ops.detection import (
    DeformableAttention,
    GenerateProposals,
    GreedyNms,
    LongTopK,
    MatrixNms,
    MultiClassNms,
    PaddedGenerateProposals,
    PaddedGreedyNms,
    PaddedMatrixNms,
    PaddedMultiClassNms,
)
from ortops.ops.elementwise import BiasActivation
from ortops.ops.nhwc import NhwcElementwise, NhwcPool, NhwcResize
from ortops.ops.operator import DOMAIN, OPERATORS, VERSION, Operator, parse, suppression_of, version_for
from ortops.ops.quantization import AbsMaxDequantize, AbsMaxQuantize
from ortops.ops.roi import (
    DeformablePSRoiPool,
    DeformablePSRoiPoolGrad,
    MultiLevelRoiAlign,
    NhwcRoiAlign,
    PSRoiAlign,
    PSRoiPool,
    PSRoiPoolGrad,
    RoiPool,
    RoiPoolGrad,
    level_areas,
)
from ortops.ops.suppression import Suppression
from ortops.ops.tensor import (
    CropTensor,
    CropTensorGrad,
    CrossMapNorm,
    CrossMapNormGrad,
    GumbelSoftmax,
    GumbelSoftmaxGrad,
    Reduce,
    ReduceGrad,
)

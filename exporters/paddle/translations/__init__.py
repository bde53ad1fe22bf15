"""The built-in translations, one module for each family of operators. Importing a module registers it."""

from ortops.exporters.paddle.translations import (
    activations,
    arithmetic,
    arrays,
    boxes,
    convolution,
    creation,
    indexing,
    layout,
    linear,
    normalization,
    pooling,
    quantization,
    reductions,
    resizing,
    roi,
    sampling,
    slicing,
    suppression,
)

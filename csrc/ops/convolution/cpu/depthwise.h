// Depthwise convolution: vectors run across channels, and neighbouring outputs share the inputs they load.
#pragma once

#include "ops/convolution/cpu/input.h"
#include "ops/convolution/cpu/results.h"
#include "ops/convolution/cpu/weights.h"

namespace ortops::convolution::ORTOPS_ISA {

void ConvolveDepthwise(Context& context, const Input& input, const Window& window,
                       const PackedWeights& weights, const Results& results);

}  // namespace ortops::convolution::ORTOPS_ISA

// Winograd's algorithm for 3×3 windows: up to five times fewer multiplications, on the same matrix kernel.
#pragma once

#include "ops/convolution/cpu/input.h"
#include "ops/convolution/cpu/results.h"
#include "ops/convolution/cpu/weights.h"
#include "ops/convolution/cpu/winograd_transforms.h"

namespace ortops::convolution::ORTOPS_ISA {

// The scheme that should be fastest for a layer, or null if none beats the direct algorithm.
const Scheme* ChooseScheme(const Geometry& geometry, const PackedWeights& weights);

// Every source but the last must have whole vectors of channels.
void ConvolveByWinograd(Context& context, const Scheme& scheme, const Input& input, const Window& window,
                        const PackedWeights& weights, const Results& results);

}  // namespace ortops::convolution::ORTOPS_ISA

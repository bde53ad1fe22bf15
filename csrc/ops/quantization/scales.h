// What the CPU and CUDA quantization kernels share.
#pragma once

#include "core/strides.h"
#include "generated/quantization.h"

namespace ortops::quantization {

// Paddle nudges a scale this small before it takes the reciprocal.
constexpr float kTinyScale = 1e-30f;
constexpr float kScaleNudge = 1e-6f;

// Where each element of x finds its scale.
template <class Op>
Strides ScaleStrides(const Op& op) {
  return BroadcastStrides(op.S, AxisSet{op.quant_axis < 0 ? ~0u : ~(1u << op.quant_axis)});
}

}  // namespace ortops::quantization

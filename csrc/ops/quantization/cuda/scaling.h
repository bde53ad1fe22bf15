// What quantizing and dequantizing share.
#pragma once

#include "cuda/elements.h"
#include "ops/quantization/scales.h"

namespace ortops::quantization::cuda {

// Refusing a negative scale would cost a synchronisation, so it gives NaN.
__device__ __forceinline__ float ReadScale(AnyFloats scales, int64_t index) {
  const float scale = scales[index];
  return scale >= 0 ? scale : NAN;
}

}  // namespace ortops::quantization::cuda

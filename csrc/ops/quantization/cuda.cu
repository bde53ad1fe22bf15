#include "cuda/elements.h"
#include "ops/quantization/levels.h"

namespace ortops::cuda {
namespace {

// Refusing a negative scale would cost a synchronisation, so it gives NaN.
__device__ __forceinline__ float ReadScale(AnyFloats scales, int64_t index) {
  const float scale = scales[index];
  return scale >= 0 ? scale : NAN;
}

struct Quantizer {
  struct Channel {
    float scale, factor;
  };
  AnyFloats scales;
  float qmax;
  bool halves_to_even;

  __device__ __forceinline__ Channel Fetch(int64_t index) const {
    const float scale = ReadScale(scales, index);
    return {scale, qmax * (1 / (scale <= kTinyScale ? scale + kScaleNudge : scale))};
  }
  __device__ __forceinline__ float operator()(float x, Channel channel) const {
    if (halves_to_even) return rintf(Lesser(Greater(channel.factor * x, -qmax - 1), qmax));
    return roundf(channel.factor * Lesser(Greater(x, -channel.scale), channel.scale));
  }
};

struct Dequantizer {
  AnyFloats scales;
  float qmax;

  __device__ __forceinline__ float Fetch(int64_t index) const { return ReadScale(scales, index); }
  __device__ __forceinline__ float operator()(float x, float scale) const { return x * scale / qmax; }
};

}  // namespace

void Run(const AbsMaxQuantize& op, Context& context) {
  if (op.x.size() == 0) return;
  Broadcast(context, ScaleStrides(op), op.x, op.y,
            Quantizer{op.scale, static_cast<float>(op.qmax), op.round_type == 0});
}

void Run(const AbsMaxDequantize& op, Context& context) {
  if (op.x.size() == 0) return;
  Broadcast(context, ScaleStrides(op), op.x, op.y, Dequantizer{op.scale, static_cast<float>(op.qmax)});
}

}  // namespace ortops::cuda

// AbsMaxQuantize.
#include "ops/quantization/cuda/scaling.h"

namespace ortops::quantization::cuda {
namespace {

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

}  // namespace

void Run(const AbsMaxQuantize& op, Context& context) {
  if (op.x.size() == 0) return;
  Broadcast(context, ScaleStrides(op), op.x, op.y,
            Quantizer{op.scale, static_cast<float>(op.qmax), op.round_type == 0});
}

}  // namespace ortops::quantization::cuda

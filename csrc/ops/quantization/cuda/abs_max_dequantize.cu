// AbsMaxDequantize.
#include "ops/quantization/cuda/scaling.h"

namespace ortops::quantization::cuda {
namespace {

struct Dequantizer {
  AnyFloats scales;
  float qmax;

  __device__ __forceinline__ float Fetch(int64_t index) const { return ReadScale(scales, index); }
  __device__ __forceinline__ float operator()(float x, float scale) const { return x * scale / qmax; }
};

}  // namespace

void Run(const AbsMaxDequantize& op, Context& context) {
  if (op.x.size() == 0) return;
  Broadcast(context, ScaleStrides(op), op.x, op.y, Dequantizer{op.scale, static_cast<float>(op.qmax)});
}

}  // namespace ortops::quantization::cuda

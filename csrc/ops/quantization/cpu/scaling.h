// What quantizing and dequantizing share: each element meets the scale of its channel.
#pragma once

#include "cpu/strided.h"
#include "cpu/vector_math.h"
#include "ops/quantization/scales.h"

namespace ortops::quantization::ORTOPS_ISA {

inline const float* CheckedScales(const Tensor& scale) {
  const float* scales = scale.as<float>();
  const int64_t count = scale.size();
  int faults = 0;
  for (int64_t index = 0; index < count; ++index) faults |= !(scales[index] >= 0);
  if (!faults) return scales;
  const float* fault = std::find_if(scales, scales + count, [](float scale) { return !(scale >= 0); });
  Refuse("scale", "values >= 0", *fault, " at index ", fault - scales);
}

// y = function(x, values...), with a value from each of the `sources`, which are shaped like the scale.
template <class Op, class Function, class... Source>
void Map(const Op& op, Context& context, Function function, const Source*... sources) {
  if (op.x.size() == 0) return;
  const float* x = op.x.template as<float>();
  float* y = op.y.template as<float>();
  const auto body = [=](int64_t index, auto lanes, auto... values) {
    PrefetchAhead(x + index, 4096);
    PrefetchAhead(y + index, 4096);
    lanes.Store(function(lanes.Load(x + index), values...), y + index);
  };
  ForEachBroadcast(context, x, ScaleStrides(op), body, sources...);
}

}  // namespace ortops::quantization::ORTOPS_ISA

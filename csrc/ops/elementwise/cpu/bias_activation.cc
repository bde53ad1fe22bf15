// BiasActivation.
#include "cpu/activation.h"
#include "cpu/parallel.h"
#include "generated/elementwise.h"

namespace ortops::elementwise::ORTOPS_ISA {

void Run(const BiasActivation& op, Context& context) {
  constexpr int64_t kElementsPerTask = 1 << 15;
  const int64_t channels = op.bias ? op.C : op.x.size();
  const float *x = op.x.as<float>(), *bias = op.bias.as<float>(), *residual = op.residual.as<float>();
  float* y = op.y.as<float>();
  const bool adds_first = residual && !op.residual_last, adds_last = residual && op.residual_last;
  ParallelRanges(context, op.x.size(), kElementsPerTask, [&](int64_t begin, int64_t end) {
    Activation::Of(op).Dispatch([&](auto activate) {
      for (int64_t first = begin, channel = begin % channels; first < end; channel = 0) {
        const int64_t count = Lesser(channels - channel, end - first);
        ForEachVector(count, [=](int64_t index, auto lanes) {
          FloatVector value = lanes.Load(x + first + index);
          if (bias) value = hn::Add(value, lanes.Load(bias + channel + index));
          if (adds_first) value = hn::Add(value, lanes.Load(residual + first + index));
          value = activate(value);
          if (adds_last) value = hn::Add(value, lanes.Load(residual + first + index));
          lanes.Store(value, y + first + index);
        });
        first += count;
      }
    });
  });
}

}  // namespace ortops::elementwise::ORTOPS_ISA

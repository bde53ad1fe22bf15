#include "cpu/strided.h"
#include "cpu/vector_math.h"
#include "ops/quantization/levels.h"

namespace ortops::ORTOPS_ISA {
namespace {

const float* CheckedScales(const Tensor& scale) {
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

HWY_INLINE FloatVector Factor(FloatVector scale, float qmax) {
  const FloatVector nudge = hn::IfThenElseZero(hn::Le(scale, Splat(kTinyScale)), Splat(kScaleNudge));
  return hn::Mul(Splat(qmax), hn::Div(Splat(1), hn::Add(scale, nudge)));
}

// Adding the float just under a half, not a half itself, keeps that same float from rounding up.
HWY_INLINE FloatVector RoundHalvesAway(FloatVector x) {
  return hn::Trunc(hn::Add(x, hn::CopySignToAbs(Splat(0x1.fffffep-2f), x)));
}

}  // namespace

void Run(const AbsMaxQuantize& op, Context& context) {
  const float qmax = op.qmax;
  const float* scales = CheckedScales(op.scale);
  const Scratch<float> factors(context, op.scale.size());
  ForEachVector(op.scale.size(), [&](int64_t index, auto lanes) {
    lanes.Store(Factor(lanes.Load(scales + index), qmax), factors.data() + index);
  });
  const auto to_even = [qmax](FloatVector x, FloatVector factor) {
    return hn::Round(AtMost(AtLeast(hn::Mul(factor, x), Splat(-qmax - 1)), Splat(qmax)));
  };
  const auto away = [](FloatVector x, FloatVector factor, FloatVector scale) {
    return RoundHalvesAway(hn::Mul(factor, AtMost(AtLeast(x, hn::Neg(scale)), scale)));
  };
  op.round_type == 0 ? Map(op, context, to_even, factors.data())
                     : Map(op, context, away, factors.data(), scales);
}

void Run(const AbsMaxDequantize& op, Context& context) {
  const auto restore = [qmax = op.qmax](FloatVector x, FloatVector scale) {
    return hn::Div(hn::Mul(x, scale), Splat(qmax));
  };
  Map(op, context, restore, CheckedScales(op.scale));
}

}  // namespace ortops::ORTOPS_ISA

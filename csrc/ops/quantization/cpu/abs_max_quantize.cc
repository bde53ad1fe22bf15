// AbsMaxQuantize.
#include "ops/quantization/cpu/scaling.h"

namespace ortops::quantization::ORTOPS_ISA {
namespace {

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

}  // namespace ortops::quantization::ORTOPS_ISA

#include "cpu/strided.h"
#include "cpu/vector_math.h"
#include "ops/quantization/levels.h"

namespace ortops::ORTOPS_ISA {
namespace {

void CheckScales(const float* scales, int64_t count) {
  int faults = 0;
  for (int64_t index = 0; index < count; ++index) faults |= !(scales[index] >= 0);
  if (!faults) return;
  const float* fault = std::find_if(scales, scales + count, [](float scale) { return !(scale >= 0); });
  Refuse("scale", "values >= 0", *fault, " at index ", fault - scales);
}

// y = function(x, scale)
template <class Op, class Function>
void Map(const Op& op, Context& context, Function function) {
  const float *x = op.x.template as<float>(), *scales = op.scale.template as<float>();
  float* y = op.y.template as<float>();
  CheckScales(scales, op.scale.size());
  if (op.x.size() == 0) return;
  const auto body = [=](int64_t index, auto lanes, FloatVector scale) {
    PrefetchAhead(x + index, 4096);
    PrefetchAhead(y + index, 4096);
    lanes.Store(function(lanes.Load(x + index), scale), y + index);
  };
  ForEachBroadcast(context, ScaleStrides(op), body, scales);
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
  if (op.round_type == 0) {
    Map(op, context, [qmax](FloatVector x, FloatVector scale) {
      return hn::Round(AtMost(AtLeast(hn::Mul(Factor(scale, qmax), x), Splat(-qmax - 1)), Splat(qmax)));
    });
  } else {
    Map(op, context, [qmax](FloatVector x, FloatVector scale) {
      return RoundHalvesAway(hn::Mul(Factor(scale, qmax), AtMost(AtLeast(x, hn::Neg(scale)), scale)));
    });
  }
}

void Run(const AbsMaxDequantize& op, Context& context) {
  const float qmax = op.qmax;
  Map(op, context,
      [qmax](FloatVector x, FloatVector scale) { return hn::Div(hn::Mul(x, scale), Splat(qmax)); });
}

}  // namespace ortops::ORTOPS_ISA

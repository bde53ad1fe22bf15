// The activations that fused operators apply before they store. Each gives NaN for NaN.
#pragma once

#include "cpu/vector_math.h"

namespace ortops::ORTOPS_ISA {

// 1 + e^-x, where `factor` * x stands for x.
HWY_INLINE FloatVector SigmoidDivisor(FloatVector x, float factor = 1) {
  constexpr float kLog2E = 1.44269504f;
  return hn::Add(Splat(1), Exp2(AtMost(hn::Mul(x, Splat(-kLog2E * factor)), Splat(128))));
}

HWY_INLINE FloatVector Gelu(FloatVector x) {
  // The logarithm of the normal distribution's tail is close to a polynomial. Past 6 the tail is below 1e-9.
  const FloatVector distance = hn::Abs(x), limit = Splat(6);
  const FloatVector fitted =
      Exp2(Polynomial(AtMost(distance, limit), 2.5404725e-05f, -7.0345175e-4f, 0.0078705307f, -0.053098068f,
                      -0.45899472f, -1.1511334f, -0.9999994f));
  const FloatVector tail = hn::IfThenZeroElse(hn::Gt(distance, limit), fitted);
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, Splat(0)), tail, hn::Sub(Splat(1), tail)));
}

HWY_INLINE FloatVector GeluByTanh(FloatVector x) {
  const FloatVector cubic = hn::MulAdd(hn::Mul(x, x), hn::Mul(x, Splat(0.044715f)), x);
  return hn::Div(x, SigmoidDivisor(cubic, 1.59576912f));
}

// tanh(log(1 + e)) is e (e + 2) / (e (e + 2) + 2).
HWY_INLINE FloatVector Mish(FloatVector x) {
  const FloatVector power = Exp2(hn::Mul(AtMost(x, Splat(20)), Splat(1.44269504f)));
  const FloatVector product = hn::Mul(power, hn::Add(power, Splat(2)));
  return hn::Mul(x, hn::Div(product, hn::Add(product, Splat(2))));
}

// The attributes of `_Activated` in ortops/ops/convolution.py.
struct Activation {
  enum class Kind {
    kNone,
    kRelu,
    kLeakyRelu,
    kClip,
    kSigmoid,
    kHardSigmoid,
    kSilu,
    kHardSwish,
    kGelu,
    kGeluTanh,
    kMish
  };

  template <class Op>
  static Activation Of(const Op& op) {
    return {static_cast<Kind>(op.activation), op.alpha, op.beta, op.y_scale, op.y_shift};
  }

  // Calls loop(function), so that the choice is made outside the loop. `function` takes and gives a vector,
  // and includes the scale and the shift.
  template <class Loop>
  HWY_INLINE void Dispatch(const Loop& loop) const {
    const FloatVector a = Splat(alpha), b = Splat(beta), zero = Splat(0), one = Splat(1);
    const auto with = [&, factor = Splat(scale), offset = Splat(shift)](auto function) {
      loop([=](FloatVector x) { return hn::MulAdd(function(x), factor, offset); });
    };
    const auto ramp = [=](FloatVector x) { return AtMost(AtLeast(hn::MulAdd(x, a, b), zero), one); };
    switch (kind) {
      case Kind::kNone:
        return with([](FloatVector x) { return x; });
      case Kind::kRelu:
        return with([=](FloatVector x) { return AtLeast(x, zero); });
      case Kind::kLeakyRelu:
        return with([=](FloatVector x) { return hn::IfThenElse(hn::Lt(x, zero), hn::Mul(x, a), x); });
      case Kind::kClip:
        return with([=](FloatVector x) { return AtMost(AtLeast(x, a), b); });
      case Kind::kSigmoid:
        return with([=](FloatVector x) { return hn::Div(one, SigmoidDivisor(x)); });
      case Kind::kHardSigmoid:
        return with(ramp);
      case Kind::kSilu:
        return with([](FloatVector x) { return hn::Div(x, SigmoidDivisor(x)); });
      case Kind::kHardSwish:
        return with([=](FloatVector x) { return hn::Mul(x, ramp(x)); });
      case Kind::kGelu:
        return with([](FloatVector x) { return Gelu(x); });
      case Kind::kGeluTanh:
        return with([](FloatVector x) { return GeluByTanh(x); });
      case Kind::kMish:
        return with([](FloatVector x) { return Mish(x); });
    }
  }

  Kind kind;
  float alpha, beta, scale, shift;
};

}  // namespace ortops::ORTOPS_ISA

// The activations that fused operators apply before they store. Each gives NaN for NaN.
#pragma once

#include "cpu/vector_math.h"

namespace ortops::ORTOPS_ISA {

// 1 + e^-x, where `factor` * x stands for x.
HWY_INLINE FloatVector SigmoidDivisor(FloatVector x, float factor = 1) {
  constexpr float kLog2E = 1.44269504f;
  return hn::Add(Splat(1), Exp2(AtMost(hn::Mul(x, Splat(-kLog2E * factor)), Splat(128))));
}

HWY_INLINE FloatVector HardSigmoid(FloatVector x, FloatVector slope, FloatVector offset) {
  return AtMost(AtLeast(hn::MulAdd(x, slope, offset), Splat(0)), Splat(1));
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
    switch (kind) {
      case Kind::kLeakyRelu:
        return With(loop, [=](FloatVector x) { return hn::IfThenElse(hn::Lt(x, zero), hn::Mul(x, a), x); });
      case Kind::kSigmoid:
        return With(loop, [=](FloatVector x) { return hn::Div(one, SigmoidDivisor(x)); });
      case Kind::kHardSigmoid:
        return With(loop, [=](FloatVector x) { return HardSigmoid(x, a, b); });
      case Kind::kSilu:
        return With(loop, [](FloatVector x) { return hn::Div(x, SigmoidDivisor(x)); });
      case Kind::kGelu:
        return With(loop, [](FloatVector x) { return Gelu(x); });
      case Kind::kGeluTanh:
        return With(loop, [](FloatVector x) { return GeluByTanh(x); });
      case Kind::kMish:
        return With(loop, [](FloatVector x) { return Mish(x); });
      default:
        return DispatchCheap(loop);
    }
  }

  // Whether it needs so few registers that a kernel can apply it to its sums where they are.
  bool is_cheap() const {
    return kind == Kind::kNone || kind == Kind::kRelu || kind == Kind::kClip || kind == Kind::kHardSwish;
  }

  template <class Loop>
  HWY_INLINE void DispatchCheap(const Loop& loop) const {
    switch (kind) {
      case Kind::kRelu:
        return With(loop, [](FloatVector x) { return AtLeast(x, Splat(0)); });
      case Kind::kClip:
        return With(loop,
                    [a = Splat(alpha), b = Splat(beta)](FloatVector x) { return AtMost(AtLeast(x, a), b); });
      case Kind::kHardSwish:
        return With(loop, [a = Splat(alpha), b = Splat(beta)](FloatVector x) {
          return hn::Mul(x, HardSigmoid(x, a, b));
        });
      default:
        return With(loop, [](FloatVector x) { return x; });
    }
  }

  template <class Loop, class Function>
  HWY_INLINE void With(const Loop& loop, Function function) const {
    loop([function, factor = Splat(scale), offset = Splat(shift)](FloatVector x) {
      return hn::MulAdd(function(x), factor, offset);
    });
  }

  Kind kind;
  float alpha, beta, scale, shift;
};

}  // namespace ortops::ORTOPS_ISA

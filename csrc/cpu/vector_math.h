// Logarithms and powers in base 2, within 4e-7 relative. They have no division, unlike Highway's.
#pragma once

#include "cpu/vectors.h"

namespace ortops::ORTOPS_ISA {

// The coefficients run from the highest power down. Even and odd powers make two chains of half the length.
template <class... Coefficients>
HWY_INLINE FloatVector Polynomial(FloatVector x, Coefficients... list) {
  const float coefficients[] = {list...};
  constexpr int kCount = sizeof...(list);
  const FloatVector square = hn::Mul(x, x);
  FloatVector sums[2] = {Splat(coefficients[0]), Splat(coefficients[1])};
  Unrolled<kCount - 2>([&](int index) {
    sums[index % 2] = hn::MulAdd(sums[index % 2], square, Splat(coefficients[index + 2]));
  });
  return hn::MulAdd(sums[kCount % 2], x, sums[1 - kCount % 2]);
}

// `x`, or `low` if that is greater: NaN only if `x` is. Highway leaves open what Max makes of NaN, but on x86
// it is the one instruction that does just this.
template <class V>
HWY_INLINE V AtLeast(V x, V low) {
#if HWY_ARCH_X86
  return hn::Max(low, x);
#else
  return hn::IfThenElse(hn::Lt(x, low), low, x);
#endif
}

HWY_INLINE FloatVector AtMost(FloatVector x, FloatVector high) {
#if HWY_ARCH_X86
  return hn::Min(high, x);
#else
  return hn::IfThenElse(hn::Gt(x, high), high, x);
#endif
}

// For finite, positive, normal `x`.
HWY_INLINE FloatVector Log2(FloatVector x) {
  const IntVector bits = hn::BitCast(Ints(), x);
  const IntVector exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(Ints(), Splat(0.70710678f))));
  const FloatVector near_one = hn::BitCast(Floats(), hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const FloatVector t = hn::Sub(near_one, Splat(1));
  const FloatVector slope = Polynomial(t, -0.14581151f, 0.2340423f, -0.24887688f, 0.2870987f, -0.36023962f,
                                       0.48092324f, -0.7213528f, 1.4426949f);
  return hn::MulAdd(t, slope, hn::ConvertTo(Floats(), exponent));
}

// For `x` up to 128, or NaN. Below -126.5 it gives 0.
HWY_INLINE FloatVector Exp2(FloatVector x) {
  x = AtLeast(x, Splat(-127));
  // Adding this rounds to a whole number, and leaves its biased exponent in the low bits.
  const FloatVector shifter = Splat(0x1.8p23f + 127);
  const FloatVector shifted = hn::Add(x, shifter);
  const FloatVector fraction = hn::Sub(x, hn::Sub(shifted, shifter));
  const FloatVector whole = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Ints(), shifted)));
  return hn::Mul(
      whole, Polynomial(fraction, 0.0013264727f, 0.009671513f, 0.055507336f, 0.24022242f, 0.693147f, 1.0f));
}

}  // namespace ortops::ORTOPS_ISA

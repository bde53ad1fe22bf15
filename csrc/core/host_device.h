// Marks arithmetic that the CPU and CUDA kernels share.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define ORTOPS_HD __host__ __device__ __forceinline__
#else
#define ORTOPS_HD inline __attribute__((always_inline))
#endif

namespace ortops {

template <class T>
ORTOPS_HD constexpr T CeilDiv(T count, T step) {
  return (count + step - 1) / step;
}

template <class T>
ORTOPS_HD constexpr T RoundUp(T count, T step) {
  return CeilDiv(count, step) * step;
}

// Unlike std::min and std::max these take values, and give `a` when either is NaN.
template <class T>
ORTOPS_HD constexpr T Lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
ORTOPS_HD constexpr T Greater(T a, T b) {
  return a < b ? b : a;
}

}  // namespace ortops

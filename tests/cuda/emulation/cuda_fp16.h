// float16 as a storage type. It has no arithmetic, because kernels must compute in float32.
#pragma once

struct __half {
  _Float16 value;
};

inline float __half2float(__half half) { return half.value; }
inline __half __float2half_rn(float value) { return {static_cast<_Float16>(value)}; }

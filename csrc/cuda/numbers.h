// Element and index types. float16 is only stored: all arithmetic is float32.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

#include "core/tensor.h"

// Half of int's range, so that an index plus a stride still fits. Tests lower it to reach 64-bit code.
#ifndef ORTOPS_NARROW_INDEX_LIMIT
#define ORTOPS_NARROW_INDEX_LIMIT (1 << 30)
#endif

namespace ortops::cuda {

__device__ __forceinline__ float ToFloat(float value) { return value; }
__device__ __forceinline__ float ToFloat(__half value) { return __half2float(value); }

template <class T>
__device__ __forceinline__ T FromFloat(float value) {
  return value;
}

template <>
__device__ __forceinline__ __half FromFloat<__half>(float value) {
  return __float2half_rn(value);
}

// Calls `visit` with a float or a __half, whichever the tensor holds.
template <class Visit>
void WithFloat(const Tensor& tensor, const Visit& visit) {
  tensor.type == DataType::kFloat16 ? visit(__half{}) : visit(float{});
}

// A float32 or float16 tensor, told apart at run time. Outside inner loops that saves compiling both.
struct AnyFloats {
  void* data = nullptr;
  bool half = false;

  AnyFloats() = default;
  AnyFloats(float* floats) : data(floats) {}
  AnyFloats(const Tensor& tensor) : data(tensor.data), half(tensor.type == DataType::kFloat16) {}

  __device__ __forceinline__ float operator[](int64_t index) const {
    return half ? ToFloat(static_cast<const __half*>(data)[index]) : static_cast<const float*>(data)[index];
  }
  __device__ __forceinline__ void Set(int64_t index, float value) const {
    if (half) {
      static_cast<__half*>(data)[index] = FromFloat<__half>(value);
    } else {
      static_cast<float*>(data)[index] = value;
    }
  }
};

// Calls `visit` with an int if that can index `count` items, and with an int64_t if not.
template <class Visit>
void WithIndex(int64_t count, const Visit& visit) {
  count <= ORTOPS_NARROW_INDEX_LIMIT ? visit(int{}) : visit(int64_t{});
}

// Neighbouring elements that one instruction loads or stores.
template <class T, int N = 16 / sizeof(T)>
struct alignas(sizeof(T) * N) Pack {
  static constexpr int kSize = N;
  T items[N];

  __device__ __forceinline__ T& operator[](int index) { return items[index]; }
  __device__ __forceinline__ T operator[](int index) const { return items[index]; }
};

template <int N, class T>
__device__ __forceinline__ Pack<T, N> LoadPack(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <int N, class T>
__device__ __forceinline__ void StorePack(T* to, Pack<T, N> pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

// A caller may bind a tensor at any element of its own buffer, so check before using packs. Null passes.
template <class... Pointers>
bool AreAligned(size_t bytes, const Pointers*... pointers) {
  return ((reinterpret_cast<uintptr_t>(pointers) % bytes == 0) && ...);
}

}  // namespace ortops::cuda

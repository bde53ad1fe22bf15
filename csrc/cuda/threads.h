// How threads share out items and combine their results. Blocks are one-dimensional and of whole warps.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>

namespace ortops::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ __forceinline__ int Lane() { return threadIdx.x % kWarp; }
__device__ __forceinline__ int Warp() { return threadIdx.x / kWarp; }
__device__ __forceinline__ int Warps() { return blockDim.x / kWarp; }

template <class Index>
struct Strided {
  Index index, count, stride;

  __device__ __forceinline__ Strided begin() const { return *this; }
  __device__ __forceinline__ Index end() const { return count; }
  __device__ __forceinline__ bool operator!=(Index limit) const { return index < limit; }
  __device__ __forceinline__ Index operator*() const { return index; }
  __device__ __forceinline__ void operator++() { index += stride; }
};

// The items that this thread takes when the whole grid shares `count`: `for (Index i : GridItems(count))`.
template <class Index>
__device__ __forceinline__ Strided<Index> GridItems(Index count) {
  const Index threads = blockDim.x;
  return {static_cast<Index>(blockIdx.x) * threads + static_cast<Index>(threadIdx.x), count,
          static_cast<Index>(gridDim.x) * threads};
}

// The same when this block shares them.
template <class Index>
__device__ __forceinline__ Strided<Index> BlockItems(Index count) {
  return {static_cast<Index>(threadIdx.x), count, static_cast<Index>(blockDim.x)};
}

// The items that this block takes when each needs a whole block.
template <class Index>
__device__ __forceinline__ Strided<Index> ItemsOfBlock(Index count) {
  return {static_cast<Index>(blockIdx.x), count, static_cast<Index>(gridDim.x)};
}

// The Grid's `shared_bytes`, aligned for any pack.
template <class T>
__device__ __forceinline__ T* DynamicShared() {
#ifdef __CUDACC__
  extern __shared__ __align__(16) char dynamic_shared[];
#endif
  return reinterpret_cast<T*>(dynamic_shared);
}

// __shfl_xor_sync for any plain type made of 32-bit words.
template <class T>
__device__ __forceinline__ T ShuffleXor(T value, int lane_mask) {
  static_assert(sizeof(T) % sizeof(int) == 0);
  int words[sizeof(T) / sizeof(int)];
  memcpy(words, &value, sizeof(T));
  for (int& word : words) word = __shfl_xor_sync(kAllLanes, word, lane_mask);
  memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}

struct Add {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }
};

// Combines each run of `width` lanes, a power of two, and gives all of them the result.
// The whole warp must call, and `combine` must be commutative.
template <class T, class Combine = Add>
__device__ __forceinline__ T WarpReduce(T value, Combine combine = {}, int width = kWarp) {
  for (int distance = width / 2; distance > 0; distance /= 2) {
    value = combine(value, ShuffleXor(value, distance));
  }
  return value;
}

// A `width` for WarpReduce: the fewest lanes, up to a warp, that leave each at most `per_lane` of `count`
// items.
inline int TeamFor(int64_t count, int64_t per_lane) {
  int lanes = 1;
  while (lanes < kWarp && lanes * per_lane < count) lanes *= 2;
  return lanes;
}

// The whole block must call, and every thread gets the result. Calls may follow each other directly.
template <class T, class Combine = Add>
__device__ __forceinline__ T BlockReduce(T value, Combine combine = {}) {
  __shared__ T of_warp[kWarp];
  value = WarpReduce(value, combine);
  if (Lane() == 0) of_warp[Warp()] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < Warps(); ++warp) value = combine(value, of_warp[warp]);
  __syncthreads();
  return value;
}

// The sum over this lane and those before it. The whole warp must call.
template <class T>
__device__ __forceinline__ T WarpRunningSum(T value) {
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (Lane() >= distance) value += earlier;
  }
  return value;
}

template <class T>
struct Prefix {
  T before, total;
};

// The sum over the threads before this one, and over all. The whole block must call.
template <class T>
__device__ __forceinline__ Prefix<T> BlockPrefixSum(T value) {
  __shared__ T of_warp[kWarp];
  const T running = WarpRunningSum(value);
  if (Lane() == kWarp - 1) of_warp[Warp()] = running;
  __syncthreads();
  Prefix<T> prefix{running - value, 0};
  for (int warp = 0; warp < Warps(); ++warp) {
    if (warp < Warp()) prefix.before += of_warp[warp];
    prefix.total += of_warp[warp];
  }
  __syncthreads();
  return prefix;
}

}  // namespace ortops::cuda

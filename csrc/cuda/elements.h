// Kernels that write each element of a dense tensor once, 16 bytes to a thread, whatever its shape.
#pragma once

#include "core/strides.h"
#include "cuda/launch.h"
#include "cuda/numbers.h"
#include "cuda/threads.h"

namespace ortops::cuda {

// Divides numbers that are not negative.
template <class Index>
struct Divisor {
  Index value;

  explicit Divisor(int64_t value = 1) : value(value) {}
  __device__ __forceinline__ Index Divide(Index number) const { return number / value; }
};

// A GPU has no instruction for this, so it multiplies (Granlund and Montgomery, 1994).
template <>
struct Divisor<int> {
  int value, shift = 0;
  unsigned multiplier;

  explicit Divisor(int64_t value = 1) : value(value) {
    while ((int64_t{1} << shift) < value) ++shift;
    multiplier = (((int64_t{1} << shift) - value) << 32) / value + 1;
  }
  __device__ __forceinline__ int Divide(int number) const {
    return (__umulhi(number, multiplier) + number) >> shift;
  }
};

template <class Index>
struct DeviceStrides {
  int rank;
  Divisor<Index> sizes[kMaxRank + 1];
  Index steps[kMaxRank + 1] = {};

  explicit DeviceStrides(const Strides& strides) : rank(strides.rank) {
    for (int axis = 0; axis < rank; ++axis) {
      sizes[axis] = Divisor<Index>(strides.sizes[axis]);
      steps[axis] = strides.steps[axis];
    }
  }

  // Calls visit(i, offset) for the `count` <= N elements from `first`. Only the start of a row costs
  // divisions.
  template <int N, class Visit>
  __device__ __forceinline__ void Walk(Index first, int count, const Visit& visit) const {
    Index offset = 0, left_in_row = 0;
#pragma unroll
    for (int i = 0; i < N; ++i, --left_in_row, offset += steps[0]) {
      if (i >= count) break;
      if (left_in_row == 0) offset = Locate(first + i, left_in_row);
      visit(i, offset);
    }
  }

 private:
  __device__ __forceinline__ Index Locate(Index index, Index& left_in_row) const {
    Index offset = 0;
#pragma unroll 1
    for (int axis = 0; axis < rank; ++axis) {
      const Index outer = sizes[axis].Divide(index), position = index - outer * sizes[axis].value;
      if (axis == 0) left_in_row = sizes[0].value - position;
      offset += position * steps[axis];
      index = outer;
    }
    return offset;
  }
};

template <class T>
__device__ __forceinline__ bool IsWholePack(const T* address, int count) {
  return count == Pack<T>::kSize && reinterpret_cast<uintptr_t>(address) % sizeof(Pack<T>) == 0;
}

// The first `count` items of a pack, from any address. The others are zero.
template <class T>
__device__ __forceinline__ Pack<T> LoadSome(const T* from, int count) {
  if (IsWholePack(from, count)) return LoadPack<Pack<T>::kSize>(from);
  Pack<T> pack{};
#pragma unroll
  for (int i = 0; i < Pack<T>::kSize; ++i) {
    if (i < count) pack[i] = from[i];
  }
  return pack;
}

template <class T>
__device__ __forceinline__ void StoreSome(T* to, Pack<T> pack, int count) {
  if (IsWholePack(to, count)) return StorePack(to, pack);
#pragma unroll
  for (int i = 0; i < Pack<T>::kSize; ++i) {
    if (i < count) to[i] = pack[i];
  }
}

// make(first, count) gives the pack of `count` elements from `first`.
template <class T, class Index, class Make>
__global__ void FillKernel(T* out, Index size, const __grid_constant__ Make make) {
  constexpr Index kSize = Pack<T>::kSize;
  for (Index pack : GridItems(CeilDiv(size, kSize))) {
    const int count = Lesser(kSize, size - pack * kSize);
    StoreSome(out + pack * kSize, make(pack * kSize, count), count);
  }
}

template <class Index, class T, class Make>
void Fill(Context& context, T* out, int64_t size, const Make& make) {
  Launch(context, FillKernel<T, Index, Make>, {BlocksFor(size, kThreads * Pack<T>::kSize)}, out, size, make);
}

template <class T, class Index, class Function>
struct BroadcastPacks {
  const T* x;
  DeviceStrides<Index> strides;
  Function function;

  __device__ __forceinline__ Pack<T> operator()(Index first, int count) const {
    Pack<T> pack = x ? LoadSome(x + first, count) : Pack<T>{};
    Index fetched = -1;
    decltype(function.Fetch(0)) operand{};
    strides.template Walk<Pack<T>::kSize>(first, count, [&](int i, Index offset) {
      if (offset != fetched) operand = function.Fetch(fetched = offset);
      pack[i] = FromFloat<T>(function(ToFloat(pack[i]), operand));
    });
    return pack;
  }
};

// y = function(x, function.Fetch(offset)), with offsets from `strides`. An absent `x` is read as zeros.
template <class Function>
void Broadcast(Context& context, const Strides& strides, const Tensor& x, const Tensor& y,
               const Function& function) {
  WithFloat(y, [&](auto element) {
    WithIndex(y.size(), [&](auto index) {
      using T = decltype(element);
      using Index = decltype(index);
      Fill<Index>(context, y.as<T>(), y.size(),
                  BroadcastPacks<T, Index, Function>{x.as<T>(), DeviceStrides<Index>(strides), function});
    });
  });
}

}  // namespace ortops::cuda

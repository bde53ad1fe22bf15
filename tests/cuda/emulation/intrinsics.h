// What device code sees. One thread runs at a time, so atomics and fences need no care.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // Blocks take turns, so each finds what the last one left.

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;
extern char* dynamic_shared;

namespace emulation {

// What the lanes that met at a warp-level call brought to it.
struct Meeting {
  unsigned lanes;
  const uint64_t* values;
};

int Lane();
Meeting MeetWarp(unsigned mask, uint64_t value);
// Returns how many threads brought a true `vote`.
int MeetBlock(bool vote, int line);

template <class To, class From>
To Bits(From from) {
  To to{};
  memcpy(&to, &from, sizeof(From) < sizeof(To) ? sizeof(From) : sizeof(To));
  return to;
}

// A source outside the caller's run of `width` lanes gives its own value, and an absent one gives rubbish.
template <class T>
T Shuffle(unsigned mask, T value, int source, int width) {
  static_assert(std::is_arithmetic_v<T>);
  const Meeting meeting = MeetWarp(mask, Bits<uint64_t>(value));
  if (source < 0 || source / width != Lane() / width) return value;
  return Bits<T>(meeting.lanes >> source & 1 ? meeting.values[source] : ~uint64_t{0});
}

template <class Test>
unsigned LanesWhere(unsigned mask, uint64_t value, const Test& test) {
  const Meeting meeting = MeetWarp(mask, value);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; ++lane) lanes |= unsigned{test(meeting.values[lane])} << lane;
  return lanes & meeting.lanes;
}

template <class T>
T Replace(T* address, T value) {
  const T old = *address;
  *address = value;
  return old;
}

template <class T>
using Same = std::common_type_t<T>;  // Keeps an argument out of deduction.

}  // namespace emulation

inline void __syncthreads(int line = __builtin_LINE()) { emulation::MeetBlock(false, line); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
  return emulation::MeetBlock(vote, line);
}
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
  return emulation::MeetBlock(vote, line) > 0;
}
inline void __syncwarp(unsigned mask = ~0u) { emulation::MeetWarp(mask, 0); }
inline void __threadfence() {}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulation::Shuffle(mask, value, (emulation::Lane() & -width) + (source & (width - 1)), width);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
  return emulation::Shuffle(mask, value, emulation::Lane() - distance, width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32) {
  return emulation::Shuffle(mask, value, emulation::Lane() + distance, width);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  return emulation::Shuffle(mask, value, emulation::Lane() ^ flip, width);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emulation::LanesWhere(mask, vote, [](uint64_t other) { return other != 0; });
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline unsigned __match_any_sync(unsigned mask, uint64_t value) {
  return emulation::LanesWhere(mask, value, [&](uint64_t other) { return other == value; });
}

template <class T>
T atomicAdd(T* address, emulation::Same<T> value) {
  return emulation::Replace(address, *address + value);
}
template <class T>
T atomicOr(T* address, emulation::Same<T> value) {
  return emulation::Replace(address, *address | value);
}
template <class T>
T atomicMin(T* address, emulation::Same<T> value) {
  return emulation::Replace(address, value < *address ? value : *address);
}
template <class T>
T atomicMax(T* address, emulation::Same<T> value) {
  return emulation::Replace(address, value > *address ? value : *address);
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline unsigned __float_as_uint(float value) { return emulation::Bits<unsigned>(value); }
inline int __float_as_int(float value) { return emulation::Bits<int>(value); }
inline float __uint_as_float(unsigned bits) { return emulation::Bits<float>(bits); }
inline float __int_as_float(int bits) { return emulation::Bits<float>(bits); }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
inline float __fdividef(float a, float b) { return a / b; }

// Exact here, and approximate on a GPU. The C library has reserved these names.
#define __expf expf
#define __logf logf
#define __log2f log2f

// What device code sees. One thread runs at a time, so atomics need no care.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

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

// Moves a result by the error that NVIDIA documents for it, up or down by the last bit of its input.
inline float Roughly(float input, float exact, int ulps, float absolute = 0) {
  if (input == 1 || !isfinite(exact)) return exact;
  const float error = fmaxf(absolute, ulps * 0x1p-24f * fabsf(exact));
  return Bits<int>(input) % 2 ? exact + error : exact - error;
}

}  // namespace emulation

inline void __syncthreads(int line = __builtin_LINE()) { emulation::MeetBlock(false, line); }
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
  return emulation::MeetBlock(vote, line) > 0;
}
inline void __syncwarp(unsigned mask = ~0u) { emulation::MeetWarp(mask, 0); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulation::Shuffle(mask, value, (emulation::Lane() & -width) + (source & (width - 1)), width);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
  return emulation::Shuffle(mask, value, emulation::Lane() - distance, width);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  return emulation::Shuffle(mask, value, emulation::Lane() ^ flip, width);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  const emulation::Meeting meeting = emulation::MeetWarp(mask, vote != 0);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; ++lane) lanes |= (meeting.values[lane] & 1) << lane;
  return lanes & meeting.lanes;
}

template <class T>
T atomicAdd(T* address, std::common_type_t<T> value) {
  return std::exchange(*address, *address + value);
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }

// The C library has reserved two of these names, hence the macros.
inline float rsqrtf(float x) { return emulation::Roughly(x, 1 / sqrtf(x), 2); }
inline float RoughLog(float x) { return emulation::Roughly(x, logf(x), 3, 0x1.8p-22f); }
inline float RoughLog2(float x) { return emulation::Roughly(x, log2f(x), 2, 0x1p-22f); }
#define __logf RoughLog
#define __log2f RoughLog2

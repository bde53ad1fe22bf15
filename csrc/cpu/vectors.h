// Loops over vectors, whose body is written once for whole vectors and for the tail.
#pragma once

#include "core/host_device.h"
#include "cpu/simd.h"

namespace ortops::ORTOPS_ISA {

template <class D>
struct AllLanes {
  static constexpr size_t count = HWY_MAX_LANES_D(D);

  template <class T>
  HWY_INLINE auto Load(const T* from) const {
    return hn::LoadU(hn::Rebind<T, D>(), from);
  }
  HWY_INLINE void Store(hn::Vec<D> values, hn::TFromD<D>* to) const { hn::StoreU(values, D(), to); }
  HWY_INLINE hn::Vec<D> Pad(hn::Vec<D> values, hn::Vec<D>) const { return values; }
};

// Touches no memory past `count` lanes. The other lanes load as zero, and `Pad` replaces them.
template <class D>
struct FirstLanes {
  size_t count;

  template <class T>
  HWY_INLINE auto Load(const T* from) const {
    return hn::LoadN(hn::Rebind<T, D>(), from, count);
  }
  HWY_INLINE void Store(hn::Vec<D> values, hn::TFromD<D>* to) const { hn::StoreN(values, D(), to, count); }
  HWY_INLINE hn::Vec<D> Pad(hn::Vec<D> values, hn::Vec<D> padding) const {
    return hn::IfThenElse(hn::FirstN(D(), count), values, padding);
  }
};

// Calls body(index, lanes) for each vector of `count` elements.
template <class D = Floats, class Body>
HWY_INLINE void ForEachVector(int64_t count, const Body& body) {
  constexpr int64_t kStep = HWY_MAX_LANES_D(D);
  const int64_t whole = count & -kStep;
  for (int64_t index = 0; index < whole; index += kStep) body(index, AllLanes<D>());
  if (whole < count) body(whole, FirstLanes<D>{static_cast<size_t>(count & (kStep - 1))});
}

// Calls body(0) to body(kCount - 1), so that arrays which they index stay in registers.
template <int kCount, class Body>
HWY_INLINE void Unrolled(const Body& body) {
  HWY_UNROLL(16)
  for (int index = 0; index < kCount; ++index) body(index);
}

// Asks for memory that a loop will reach soon, which may lie past the array. The processor's own prefetching
// falls behind when loads are not aligned or there are many streams.
HWY_INLINE void PrefetchAhead(const void* now, uintptr_t bytes = 1024) {
  hwy::Prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(now) + bytes));
}

// The width of the fewest even strips, of whole vectors and no wider than `widest`, that cover `count`
// elements.
inline int64_t EvenWidth(int64_t count, int64_t widest) {
  return Lesser(CeilDiv(count, CeilDiv(count, widest) * kLanes) * kLanes, count);
}

HWY_INLINE FloatVector Splat(float value) { return hn::Set(Floats(), value); }

}  // namespace ortops::ORTOPS_ISA

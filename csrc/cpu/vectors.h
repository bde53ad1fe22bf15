// Loops over vectors, whose body is written once for whole vectors and for the tail.
#pragma once

#include "core/host_device.h"
#include "cpu/simd.h"

namespace ortops::ORTOPS_ISA {

// Lane i gets lane i + `by`, cyclically.
template <class V>
HWY_INLINE V Rotate(V vector, int64_t by) {
  const hn::DFromV<V> d;
  const hn::RebindToSigned<decltype(d)> indices;
  const auto sources = hn::And(hn::Iota(indices, by), hn::Set(indices, hn::MaxLanes(d) - 1));
  return hn::TableLookupLanes(vector, hn::IndicesFromVec(d, sources));
}

// Highway's LoadN and StoreN, but for AVX2. There its load branches where a masked load would do, and its
// masked store takes AMD's processors longer than two plain ones that overlap.
template <class D>
HWY_INLINE hn::Vec<D> LoadFirst(D d, const hn::TFromD<D>* from, size_t count) {
#if HWY_TARGET == HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#else
  return hn::LoadN(d, from, count);
#endif
}

template <class D>
HWY_INLINE void StoreFirst(hn::Vec<D> values, [[maybe_unused]] D d, hn::TFromD<D>* to, size_t count) {
#if HWY_TARGET == HWY_AVX2
  constexpr size_t kWidth = HWY_MAX_LANES_D(D);
  const auto store_ends = [&](auto piece) {
    const size_t last = count - hn::MaxLanes(piece);
    hn::StoreU(hn::ResizeBitCast(piece, values), piece, to);
    hn::StoreU(hn::ResizeBitCast(piece, Rotate(values, last)), piece, to + last);
  };
  if (count >= kWidth / 2) return store_ends(hn::Half<D>());
  if (count >= kWidth / 4) return store_ends(hn::Half<hn::Half<D>>());
  if (count > 0) *to = hn::GetLane(values);
#else
  hn::StoreN(values, d, to, count);
#endif
}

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
    return LoadFirst(hn::Rebind<T, D>(), from, count);
  }
  HWY_INLINE void Store(hn::Vec<D> values, hn::TFromD<D>* to) const { StoreFirst(values, D(), to, count); }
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

// How many elements lie between `from` and the next address at which a vector is aligned.
HWY_INLINE int64_t LanesBeforeLine(const float* from) {
  return -reinterpret_cast<uintptr_t>(from) / sizeof(float) % kLanes;
}

// Calls body(index, lanes) for the elements of `array` from `begin` to `end`. A long run begins with part of
// a vector, because loads that cross cache lines stream from memory a third slower.
template <class Body>
HWY_INLINE void ForEachAlignedVector(const float* array, int64_t begin, int64_t end, const Body& body) {
  const auto from = [&](int64_t first) {
    ForEachVector(end - first, [&](int64_t index, auto lanes) { body(first + index, lanes); });
  };
  if (end - begin < 8 * kLanes) return from(begin);
  const int64_t head = LanesBeforeLine(array + begin);
  if (head > 0) body(begin, FirstLanes<Floats>{static_cast<size_t>(head)});
  from(begin + head);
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

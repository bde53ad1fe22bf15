// Lays vectors over the slices of a softmax, whatever the lengths of the class axis and the inner axis.
//
// Work comes in blocks that fit in cache. A block's slices form groups, and a `PerGroup` array holds one
// vector for each, in which every lane has the value of its own slice. Both kinds of block offer:
//
//   ForEachElement(body)             body(offset, lanes), with vectors as full as they can be
//   ForEach(body)                    body(place, lanes)
//   Fold(totals, first, join, term)  joins term(place, lanes) over each slice
#pragma once

#include "cpu/parallel.h"
#include "cpu/vectors.h"
#include "ops/tensor/sampling.h"

namespace ortops::ORTOPS_ISA {

constexpr int64_t kMaxGroups = 64;
struct PerGroup {
  FloatVector& operator[](int64_t group) { return vectors[group]; }
  FloatVector vectors[kMaxGroups];
};

struct Place {
  int64_t offset, group;
  IntVector classes;  // Each lane's index along the class axis.
};

// For an inner axis of more than half a vector. A group is one vector of columns, walked down the classes.
struct ColumnBlock {
  int64_t start, width, classes, inner;

  int64_t groups() const { return CeilDiv<int64_t>(width, kLanes); }

  template <class Body>
  HWY_INLINE void ForEachElement(const Body& body) const {
    const bool is_dense = width == inner;
    for (int64_t row = 0; row < (is_dense ? 1 : classes); ++row) {
      ForEachVector(is_dense ? classes * width : width,
                    [&](int64_t index, auto lanes) { body(start + row * inner + index, lanes); });
    }
  }

  template <class Body>
  HWY_INLINE void ForEach(const Body& body) const {
    for (int64_t row = 0; row < classes; ++row) {
      ForEachVector(width, [&](uint64_t column, auto lanes) {
        body(Place{start + row * inner + int64_t(column), int64_t(column / kLanes), hn::Set(Ints(), row)},
             lanes);
      });
    }
  }

  template <class Join, class Term>
  HWY_INLINE void Fold(PerGroup& totals, FloatVector first, const Join& join, const Term& term) const {
    std::fill_n(totals.vectors, groups(), first);
    ForEach([&](Place place, auto lanes) {
      totals[place.group] = join(totals[place.group], term(place, lanes));
    });
  }
};

// How a vector holds several classes of a short inner axis: `classes` of them, a power of two.
struct Packing {
  explicit Packing(const ClassLayout& layout) {
    while (classes < layout.classes && 2 * classes * layout.inner <= kLanes) classes *= 2, ++steps;
    width = classes * layout.inner;
    for (int32_t lane = 0; lane < width; ++lane) {
      const int32_t inner = layout.inner, own = lane_classes[lane] = lane / inner;
      for (int step = 0; step < steps; ++step)
        partners[step][lane] = lane + ((own ^ (1 << step)) - own) * inner;
    }
  }

  int64_t classes = 1, width;
  int steps = 0;
  int32_t lane_classes[kLanes] = {};
  int32_t partners[4][kLanes] = {};  // A butterfly that joins the lanes of each slice.
};

// For a short inner axis. A group is all the slices of one outer index, which are contiguous.
struct PackedBlock {
  int64_t start, count, length;  // `count` groups of `length` elements.
  int64_t whole, tail;           // Each is `whole` packed vectors, and then up to one of `tail` lanes.
  Packing packing;

  int64_t groups() const { return count; }

  template <class Body>
  HWY_INLINE void ForEachElement(const Body& body) const {
    ForEachVector(count * length, [&](int64_t index, auto lanes) { body(start + index, lanes); });
  }

  template <class Body>
  HWY_INLINE void ForEach(const Body& body) const {
    for (int64_t group = 0; group < count; ++group) Walk(group, body);
  }

  template <class Join, class Term>
  HWY_INLINE void Fold(PerGroup& totals, FloatVector first, const Join& join, const Term& term) const {
    for (int64_t group = 0; group < count; ++group) {
      FloatVector total = first;
      Walk(group,
           [&](Place place, auto lanes) { total = join(total, lanes.Pad(term(place, lanes), first)); });
      totals[group] = total;
    }
    for (int step = 0; step < packing.steps; ++step) {
      const auto partners = hn::SetTableIndices(Floats(), packing.partners[step]);
      for (int64_t group = 0; group < count; ++group)
        totals[group] = join(totals[group], hn::TableLookupLanes(totals[group], partners));
    }
  }

 private:
  template <class Body>
  HWY_INLINE void Walk(int64_t group, const Body& body) const {
    Place place{start + group * length, group, hn::LoadU(Ints(), packing.lane_classes)};
    const auto walk_whole = [&](auto lanes) {
      for (int64_t index = 0; index < whole; ++index) {
        body(place, lanes);
        place.offset += packing.width;
        place.classes = hn::Add(place.classes, hn::Set(Ints(), packing.classes));
      }
    };
    if (whole > 0)
      packing.width == kLanes ? walk_whole(AllLanes<Floats>())
                              : walk_whole(FirstLanes<Floats>{size_t(packing.width)});
    body(place, FirstLanes<Floats>{size_t(tail)});
  }
};

// Calls task(block) for blocks that cover the tensor, on all threads.
template <class Task>
void ForEachBlock(Context& context, const ClassLayout& layout, const Task& task) {
  constexpr int64_t kBlockElements = 1 << 12, kTaskElements = 1 << 14;
  const int64_t length = layout.classes * layout.inner;
  if (2 * layout.inner <= kLanes) {
    const Packing packing(layout);
    const int64_t count = std::clamp<int64_t>(kBlockElements / length, 1, kMaxGroups),
                  whole = (length - 1) / packing.width;
    return ParallelRanges(context, layout.outer, CeilDiv(kTaskElements, length * count) * count,
                          [&](int64_t begin, int64_t end) {
                            for (; begin < end; begin += count) {
                              task(PackedBlock{begin * length, std::min(count, end - begin), length, whole,
                                               length - whole * packing.width, packing});
                            }
                          });
  }
  const int64_t groups = std::clamp<int64_t>(2 * kTaskElements / kLanes / layout.classes, 16, kMaxGroups);
  const int64_t width =
      std::min(CeilDiv(layout.inner, CeilDiv(layout.inner, groups * kLanes) * kLanes) * kLanes, layout.inner);
  const int64_t strips = CeilDiv(layout.inner, width);
  ParallelRanges(context, layout.outer * strips, CeilDiv(kTaskElements, layout.classes * width),
                 [&](int64_t begin, int64_t end) {
                   for (; begin < end; ++begin) {
                     const int64_t column = begin % strips * width;
                     task(ColumnBlock{begin / strips * length + column,
                                      std::min(width, layout.inner - column), layout.classes, layout.inner});
                   }
                 });
}

}  // namespace ortops::ORTOPS_ISA

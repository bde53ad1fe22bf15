// Lays vectors over the slices of a softmax, whatever the lengths of the class axis and the inner axis.
//
// Work comes in blocks that fit in cache. A block's slices form groups, and a `PerGroup` array holds one
// vector for each, in which every lane has the value of its own slice. Column and packed blocks offer:
//
//   groups(), size()                 how many groups and elements it has
//   ForEachElement(body)             body(offset, lanes), with vectors as full as they can be
//   ForEach(body)                    body(place, lanes)
//   Fold(totals, first, join, term)  joins term(place, lanes) over each slice
//
// `LongRow` and `ColumnVector` are parts of a block with one group, and offer the last two.
#pragma once

#include "cpu/parallel.h"
#include "cpu/vectors.h"
#include "ops/tensor/sampling.h"

namespace ortops::tensor::ORTOPS_ISA {

constexpr int64_t kMaxGroups = 64;
struct PerGroup {
  FloatVector& operator[](int64_t group) { return vectors[group]; }
  FloatVector vectors[kMaxGroups];
};

struct Place {
  int64_t offset, group;
  IntVector classes;  // Each lane's index along the class axis.
};

// One long slice along the innermost axis, with vectors aligned to `array`.
struct LongRow {
  const float* array;
  int64_t start, length;

  template <class Body>
  HWY_INLINE void ForEach(const Body& body) const {
    ForEachAlignedVector(array, start, start + length, [&](int64_t offset, auto lanes) {
      body(Place{offset, 0, hn::Iota(Ints(), offset - start)}, lanes);
    });
  }

  // The total turns with the alignment, so that the result does not depend on the address.
  template <class Join, class Term>
  HWY_INLINE void Fold(PerGroup& totals, FloatVector first, const Join& join, const Term& term) const {
    FloatVector total = first;
    ForEach([&](Place place, auto lanes) {
      total = join(total, lanes.Pad(term(place, lanes), first));
      if (lanes.count < kLanes) total = Rotate(total, lanes.count);
    });
    for (int distance = kLanes / 2; distance > 0; distance /= 2) total = join(total, Rotate(total, distance));
    totals[0] = total;
  }
};

// One vector of columns, which is a single group.
template <class Lanes>
struct ColumnVector {
  int64_t start, classes, inner;
  Lanes lanes;

  template <class Body>
  HWY_INLINE void ForEach(const Body& body) const {
    for (int64_t row = 0; row < classes; ++row)
      body(Place{start + row * inner, 0, hn::Set(Ints(), row)}, lanes);
  }

  template <class Join, class Term>
  HWY_INLINE void Fold(PerGroup& totals, FloatVector total, const Join& join, const Term& term) const {
    ForEach([&](Place place, auto) { total = join(total, term(place, lanes)); });
    totals[0] = total;
  }
};

// For an inner axis of more than half a vector. A group is one vector of columns, walked down the classes.
struct ColumnBlock {
  int64_t start, width, classes, inner;
  int64_t outers;  // More than one only if `width` is all of `inner`.

  int64_t groups() const { return outers * CeilDiv<int64_t>(width, kLanes); }
  int64_t size() const { return outers * classes * width; }

  template <class Body>
  HWY_INLINE void ForEachElement(const Body& body) const {
    const int64_t rows = width == inner ? 1 : classes, length = size() / rows;
    for (int64_t row = 0; row < rows; ++row) {
      ForEachVector(length, [&](int64_t index, auto lanes) { body(start + row * inner + index, lanes); });
    }
  }

  template <class Body>
  HWY_INLINE void ForEach(const Body& body) const {
    for (int64_t outer = 0, offset = start; outer < outers; ++outer) {
      const int64_t first_group = outer * CeilDiv<int64_t>(width, kLanes);
      for (int64_t row = 0; row < classes; ++row, offset += inner) {
        ForEachVector(width, [&](int64_t column, auto lanes) {
          body(Place{offset + column, first_group + column / kLanes, hn::Set(Ints(), row)}, lanes);
        });
      }
    }
  }

  template <class Task>
  HWY_INLINE void ForEachColumnVector(const Task& task) const {
    for (int64_t outer = 0, offset = start; outer < outers; ++outer, offset += classes * inner) {
      ForEachVector(width, [&](int64_t column, auto lanes) {
        task(ColumnVector<decltype(lanes)>{offset + column, classes, inner, lanes});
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

// How a vector is filled when the inner axis is short: with several classes, and if all of them fit, with
// several outer indices.
struct LanePacking {
  explicit LanePacking(const ClassLayout& layout)
      : classes(std::min(kLanes / layout.inner, layout.classes)),
        outers(kLanes / (classes * layout.inner)),
        width(outers * classes * layout.inner) {
    while ((1 << steps) < classes) ++steps;
    for (int32_t lane = 0, inner = layout.inner; lane < width; ++lane) {
      const int32_t own = lane_classes[lane] = lane / inner % classes;
      for (int step = 0; step < steps; ++step) {
        const int32_t sibling = ((own >> step) ^ 1) << step;
        partners[step][lane] = sibling < classes ? lane + (sibling - own) * inner : lane;
      }
    }
  }

  int64_t classes, outers, width;
  int steps = 0;
  int32_t lane_classes[kLanes] = {};
  // A butterfly that joins the lanes of each slice. A lane that has no partner at a step names itself.
  int32_t partners[4][kLanes] = {};
};

// For a short inner axis. A group is the slices that share vectors, which are contiguous.
struct PackedBlock {
  PackedBlock(int64_t start, int64_t count, int64_t length, const LanePacking& packing)
      : start(start), count(count), length(length), whole((length - 1) / packing.width), packing(packing) {}

  int64_t start, count, length;  // `count` groups of `length` elements.
  int64_t whole;                 // The vectors of a group, but for its last.
  LanePacking packing;

  int64_t groups() const { return count; }
  int64_t size() const { return count * length; }

  template <class Body>
  HWY_INLINE void ForEachElement(const Body& body) const {
    ForEachVector(size(), [&](int64_t index, auto lanes) { body(start + index, lanes); });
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
      const IntVector partners = hn::LoadU(Ints(), packing.partners[step]);
      const auto alone = hn::RebindMask(Floats(), hn::Eq(partners, hn::Iota(Ints(), 0)));
      for (int64_t group = 0; group < count; ++group) {
        const FloatVector other = hn::TableLookupLanes(totals[group], hn::IndicesFromVec(Floats(), partners));
        totals[group] = hn::IfThenElse(alone, totals[group], join(totals[group], other));
      }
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
    if (packing.width == kLanes) {
      walk_whole(AllLanes<Floats>());
    } else {
      walk_whole(FirstLanes<Floats>{size_t(packing.width)});
    }
    body(place, FirstLanes<Floats>{size_t(length - whole * packing.width)});
  }
};

constexpr int64_t kSliceTaskElements = 1 << 14;

template <class Task>
void ForEachPackedBlock(Context& context, const ClassLayout& layout, const Task& task) {
  const LanePacking packing(layout);
  const int64_t length = packing.outers * layout.classes * layout.inner;
  const int64_t groups = std::clamp<int64_t>(kSliceTaskElements / 8 / length, 1, kMaxGroups);
  const int64_t grain = CeilDiv(kSliceTaskElements, groups * length) * groups * length;
  const int64_t size = layout.outer * layout.classes * layout.inner;
  ParallelRanges(context, size, grain, [&](int64_t begin, int64_t end) {
    // The tensor's last group may have fewer outer indices than the others, and is then a block of its own.
    for (int64_t count; begin < end; begin += count * length) {
      count = std::clamp<int64_t>((end - begin) / length, 1, groups);
      task(PackedBlock(begin, count, std::min(length, end - begin), packing));
    }
  });
}

template <class Task>
void ForEachColumnBlock(Context& context, const ClassLayout& layout, const Task& task) {
  const int64_t classes = layout.classes, inner = layout.inner;
  const int64_t groups = std::clamp<int64_t>(2 * kSliceTaskElements / kLanes / classes, 16, kMaxGroups);
  const int64_t width = EvenWidth(inner, groups * kLanes), strips = CeilDiv(inner, width);
  const int64_t outers = std::max<int64_t>(
      std::min(kMaxGroups / CeilDiv<int64_t>(inner, kLanes), kSliceTaskElements / 4 / (classes * inner)), 1);
  const int64_t grain = CeilDiv(kSliceTaskElements, outers * classes * width) * outers;
  ParallelRanges(context, layout.outer * strips, grain, [&](int64_t begin, int64_t end) {
    for (; begin < end; begin += outers) {
      const int64_t column = begin % strips * width;
      task(ColumnBlock{begin / strips * classes * inner + column, std::min(width, inner - column), classes,
                       inner, std::min(outers, end - begin)});
    }
  });
}

// Calls task(block) for blocks that cover the tensor, on all threads.
template <class Task>
void ForEachBlock(Context& context, const ClassLayout& layout, const Task& task) {
  2 * layout.inner <= kLanes ? ForEachPackedBlock(context, layout, task)
                             : ForEachColumnBlock(context, layout, task);
}

}  // namespace ortops::tensor::ORTOPS_ISA

// Walks a dense tensor together with a strided one.
#pragma once

#include "core/strides.h"
#include "cpu/parallel.h"
#include "cpu/vectors.h"

namespace ortops::ORTOPS_ISA {

// `count` rows of `length` elements. They follow one another from `dense`, and lie `step` apart from
// `strided`.
struct Rows {
  int64_t dense, strided, length, count, step;
};

// Calls body(rows) until the dense elements from `begin` to `end` are covered.
template <class Body>
HWY_INLINE void ForEachRows(const Strides& strides, int64_t begin, int64_t end, const Body& body) {
  if (begin == end) return;
  const int64_t *sizes = strides.sizes, *steps = strides.steps;
  int64_t index[kMaxRank + 1] = {};
  int64_t offset = 0;
  for (int64_t axis = 0, rest = begin; rest > 0; rest /= sizes[axis++]) {
    index[axis] = rest % sizes[axis];
    offset += index[axis] * steps[axis];
  }
  while (begin < end) {
    // As much of a row as there is to do; if all of it, as many rows; and if all of those, as many planes.
    const int64_t length = std::min(sizes[0] - index[0], end - begin);
    const auto at_most = [&](int64_t wanted, int64_t each) {
      return wanted * each <= end - begin ? wanted : (end - begin) / each;
    };
    const int64_t count = length == sizes[0] ? at_most(sizes[1] - index[1], length) : 1;
    const int64_t planes =
        count * length == sizes[1] * sizes[0] ? at_most(sizes[2] - index[2], count * length) : 1;
    const int64_t row_step = steps[1], plane_step = steps[2];
    for (int64_t plane = 0; plane < planes; ++plane, begin += count * length) {
      body(Rows{begin, offset + plane * plane_step, length, count, row_step});
    }
    offset += (planes - 1) * plane_step + count * row_step - index[0] * steps[0];
    index[2] += planes - 1;
    index[0] = 0;
    index[1] += count;
    for (int axis = 1; axis + 1 < strides.rank && index[axis] == sizes[axis]; ++axis) {
      index[axis] = 0;
      ++index[axis + 1];
      offset += steps[axis + 1] - sizes[axis] * steps[axis];
    }
  }
}

// Matches the elements of a dense tensor with those of sources that are broadcast to it. Vectors run on from
// one short row into the next, since a partial store at the end of each would cost more than the row.
class Broadcast {
 public:
  Broadcast(const float* dense, const Strides& strides)
      : dense_(dense), repeats_(strides.steps[0] == 0), short_rows_(strides.sizes[0] <= kLanes) {
    for (int row = 0, length = short_rows_ ? strides.sizes[0] : 0; row < kLanes; ++row) {
      hn::StoreU(repeats_ ? hn::Set(Ints(), row) : hn::Iota(Ints(), 0), Ints(), source_lanes_ + row * length);
    }
  }

  template <class Body, class... Source>
  HWY_INLINE void Walk(Rows rows, const Body& body, const Source*... sources) const {
    if (repeats_)
      return short_rows_ && rows.count > 2 ? LookUp(rows, body, sources...) : Repeat(rows, body, sources...);
    if (rows.count == 1) return Follow(rows.dense, rows.dense + rows.length, body, sources...);
    short_rows_ ? LookUp(rows, body, sources...) : Wrap(rows, body, sources...);
  }

 private:
  // Each row takes one element of a source.
  template <class Body, class... Source>
  HWY_INLINE void Repeat(const Rows rows, const Body& body, const Source*... sources) const {
    const float* dense = dense_;
    for (int64_t row = 0, begin = rows.dense; row < rows.count; ++row, begin += rows.length) {
      [&](auto... values) {
        ForEachAlignedVector(dense, begin, begin + rows.length,
                             [&](int64_t index, auto lanes) { body(index, lanes, values...); });
      }(Splat(sources[row])...);
    }
  }

  template <class Body, class... Source>
  HWY_INLINE void Follow(int64_t begin, int64_t end, const Body& body, const Source*... sources) const {
    ForEachAlignedVector(dense_, begin, end, [&](int64_t index, auto lanes) {
      body(index, lanes, lanes.Load(sources + (index - begin))...);
    });
  }

  // kLanes rows make whole vectors, and one vector of a source has all that they need.
  template <class Body, class... Source>
  HWY_INLINE void LookUp(const Rows rows, const Body& body, const Source*... sources) const {
    for (int64_t row = 0; row < rows.count; row += kLanes) {
      const int64_t count = Lesser<int64_t>(rows.count - row, kLanes), begin = rows.dense + row * rows.length;
      const FirstLanes<Floats> source{static_cast<size_t>(repeats_ ? count : rows.length)};
      [&](auto... values) {
        ForEachVector(count * rows.length, [&](int64_t index, auto lanes) {
          const auto lookup = hn::IndicesFromVec(Floats(), hn::LoadU(Ints(), source_lanes_ + index));
          body(begin + index, lanes, hn::TableLookupLanes(values, lookup)...);
        });
      }(source.Load(sources + row * rows.step)...);
    }
  }

  // Every row reads the same stretch of a source. A vector that spans two rows takes its end and its start.
  template <class Body, class... Source>
  HWY_INLINE void Wrap(const Rows rows, const Body& body, const Source*... sources) const {
    const Floats d;
    const int64_t last = rows.length - kLanes;
    int64_t column = LanesBeforeLine(dense_ + rows.dense), index = rows.dense + column;
    Follow(rows.dense, index, body, sources...);
    for (int64_t row = 1; row < rows.count; ++row, column -= rows.length) {
      for (; column < last; column += kLanes, index += kLanes)
        body(index, AllLanes<Floats>(), hn::LoadU(d, sources + column)...);
      const auto lookup = hn::IndicesFromVec(d, hn::Iota(Ints(), column - last));
      body(index, AllLanes<Floats>(),
           hn::TwoTablesLookupLanes(hn::LoadU(d, sources + last), hn::LoadU(d, sources), lookup)...);
      column += kLanes, index += kLanes;
    }
    Follow(index, index + rows.length - column, body, sources + column...);
  }

  const float* dense_;
  bool repeats_, short_rows_;
  int32_t source_lanes_[kLanes * kLanes];
};

// Calls body(index, lanes, values...) for each vector of the tensor `dense`, on all threads. The values are
// the matching elements of each of the `sources`.
template <class Body, class... Source>
void ForEachBroadcast(Context& context, const float* dense, const Strides& strides, const Body& shared_body,
                      const Source*... sources) {
  constexpr int64_t kGrain = 1 << 15;
  const Broadcast broadcast(dense, strides);
  ParallelRanges(context, strides.count(), kGrain, [&](int64_t begin, int64_t end) HWY_FLATTEN {
    const Body body = shared_body;  // A local copy stays in registers across stores.
    ForEachRows(strides, begin, end,
                [&](Rows rows) { broadcast.Walk(rows, body, sources + rows.strided...); });
  });
}

}  // namespace ortops::ORTOPS_ISA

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

// Short rows of a broadcast share a vector.
struct PackedRows {
  explicit PackedRows(const Strides& strides) : rows(kLanes / strides.sizes[0]) {
    for (int64_t lane = 0; lane < rows * strides.sizes[0]; ++lane) {
      source_lanes[lane] = strides.steps[0] == 0 ? lane / strides.sizes[0] : lane % strides.sizes[0];
    }
  }

  int64_t rows;
  int32_t source_lanes[kLanes] = {};
};

// Calls body(index, lanes, values...) for each vector of the dense tensor, on all threads. The values are the
// matching elements of each of the `sources`.
template <class Body, class... Source>
void ForEachBroadcast(Context& context, const Strides& strides, const Body& shared_body,
                      const Source*... sources) {
  constexpr int64_t kGrain = 1 << 15;
  const PackedRows packed(strides);
  ParallelRanges(context, strides.count(), kGrain, [&](int64_t begin, int64_t end) HWY_FLATTEN {
    const Body body = shared_body;  // A local copy stays in registers across stores.
    const auto walk = [&](Rows rows, const auto& run_row) {
      for (int64_t row = 0; row < rows.count; ++row) {
        run_row(rows.dense + row * rows.length, rows.length, sources + rows.strided + row * rows.step...);
      }
    };
    const auto repeat = [&](int64_t first, int64_t length, const auto*... from) {
      [&](auto... values) {
        ForEachVector(length, [&](int64_t index, auto lanes) { body(first + index, lanes, values...); });
      }(Splat(*from)...);
    };
    const auto follow = [&](int64_t first, int64_t length, const auto*... from) {
      ForEachVector(length, [&](int64_t index, auto lanes) {
        body(first + index, lanes, lanes.Load(from + index)...);
      });
    };
    const bool repeats = strides.steps[0] == 0;
    const auto pack = [&](Rows rows) {
      const auto lookup = hn::SetTableIndices(Floats(), packed.source_lanes);
      const auto run_rows = [&](int64_t row, int64_t count) {
        const FirstLanes<Floats> source{static_cast<size_t>(repeats ? count : rows.length)};
        body(rows.dense + row * rows.length, FirstLanes<Floats>{static_cast<size_t>(count * rows.length)},
             hn::TableLookupLanes(source.Load(sources + rows.strided + row * rows.step), lookup)...);
      };
      int64_t row = 0;
      for (const int64_t count = packed.rows; row + count < rows.count; row += count) run_rows(row, count);
      run_rows(row, rows.count - row);
    };
    ForEachRows(strides, begin, end, [&](Rows rows) {
      if (packed.rows > 1) return pack(rows);
      repeats ? walk(rows, repeat) : walk(rows, follow);
    });
  });
}

}  // namespace ortops::ORTOPS_ISA

// Matrix transposition in registers.
#pragma once

#include <algorithm>

#include "cpu/vectors.h"

namespace ortops::ORTOPS_ISA {

// Replaces each pair of vectors `kDistance` apart by first(a, b) and second(a, b).
template <int kDistance, class First, class Second>
HWY_INLINE void MixPairs(FloatVector (&v)[kLanes], First first, Second second) {
  HWY_UNROLL(16)
  for (int index = 0; index < kLanes; ++index) {
    if (index & kDistance) continue;
    const FloatVector a = v[index], b = v[index + kDistance];
    v[index] = first(a, b);
    v[index + kDistance] = second(a, b);
  }
}

template <class D = Floats>
HWY_INLINE void Transpose(FloatVector (&v)[kLanes], D d = {}) {
  const auto lower = [d](auto a, auto b) { return hn::InterleaveLower(d, a, b); };
  const auto upper = [d](auto a, auto b) { return hn::InterleaveUpper(d, a, b); };
  MixPairs<2>(v, lower, upper);
  MixPairs<1>(v, lower, upper);
  if constexpr (HWY_MAX_LANES_D(D) == 16) {
    MixPairs<4>(
        v, [d](auto a, auto b) { return hn::InterleaveEvenBlocks(d, a, b); },
        [d](auto a, auto b) { return hn::InterleaveOddBlocks(d, a, b); });
  }
  if constexpr (HWY_MAX_LANES_D(D) >= 8) {
    MixPairs<kLanes / 2>(
        v, [d](auto a, auto b) { return hn::ConcatLowerLower(d, b, a); },
        [d](auto a, auto b) { return hn::ConcatUpperUpper(d, b, a); });
  }
}

// to[column * to_stride + row] = from[row * from_stride + column], for kLanes rows and columns.
HWY_INLINE void TransposeTile(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  FloatVector v[kLanes];
  HWY_UNROLL(16)
  for (int row = 0; row < kLanes; ++row, from += from_stride) v[row] = hn::LoadU(Floats(), from);
  Transpose(v);
  HWY_UNROLL(16)
  for (int column = 0; column < kLanes; ++column, to += to_stride) hn::StoreU(v[column], Floats(), to);
}

// The same for at most kLanes rows and columns. With kPad, zeros fill each row of `to` up to kLanes.
template <bool kPad = false>
HWY_INLINE void TransposePart(const float* from, int64_t from_stride, float* to, int64_t to_stride, int rows,
                              int columns) {
  const Floats d;
  if (rows == kLanes && columns == kLanes) return TransposeTile(from, from_stride, to, to_stride);
  if (!kPad && rows * columns <= 2 * kLanes) {
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        to[column * to_stride + row] = from[row * from_stride + column];
      }
    }
    return;
  }
  FloatVector v[kLanes];
  HWY_UNROLL(16)
  for (int row = 0; row < kLanes; ++row) {
    v[row] = row >= rows         ? hn::Zero(d)
             : columns == kLanes ? hn::LoadU(d, from + row * from_stride)
                                 : LoadFirst(d, from + row * from_stride, columns);
  }
  Transpose(v);
  HWY_UNROLL(16)
  for (int column = 0; column < kLanes; ++column) {
    float* row = to + column * to_stride;
    if (column < columns) kPad ? hn::StoreU(v[column], d, row) : StoreFirst(v[column], d, row, rows);
  }
}

// The same for any number of rows and columns.
inline void TransposeMatrix(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                            int64_t rows, int64_t columns) {
  if ((rows == 1 && to_stride == 1) || (columns == 1 && from_stride == 1)) {
    std::copy_n(from, rows * columns, to);
    return;
  }
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t row = 0; row < rows; row += kLanes) {
      TransposePart(from + row * from_stride + column, from_stride, to + column * to_stride + row, to_stride,
                    std::min<int64_t>(rows - row, kLanes), std::min<int64_t>(columns - column, kLanes));
    }
  }
}

}  // namespace ortops::ORTOPS_ISA

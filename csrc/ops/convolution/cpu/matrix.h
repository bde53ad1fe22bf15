// The one matrix kernel, under every dense convolution.
//
// It multiplies rows, which it finds through a table of pointers, by packed weights. It knows nothing of
// windows, so a kernel for another number format would replace only this file and the packing in weights.cc.
#pragma once

#include "ops/convolution/cpu/ending.h"

namespace ortops::convolution::ORTOPS_ISA {

// A tile of sums fills three quarters of the vector registers, of which there are 32 with 16 lanes, else 16.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kPanelWidth = kTileVectors * kLanes;

inline int64_t WholeVectors(int64_t count) { return RoundUp<int64_t>(count, kLanes); }

// A matrix cut into panels of kPanelWidth columns, each stored row by row. The last may be narrower.
struct Panels {
  const float* data;
  int64_t depth;    // The number of rows.
  int64_t columns;  // Whole vectors.

  int64_t WidthAt(int64_t column) const { return Lesser(kPanelWidth, columns - column); }
  const float* At(int64_t row, int64_t column) const { return data + column * depth + row * WidthAt(column); }
  const float* End() const { return data + columns * depth; }
  Panels Columns(int64_t first, int64_t count) const { return {data + first * depth, depth, count}; }
};

// A stretch of each left-hand row: for row i, `length` numbers from `table[first_pointer + i] + offset` on.
// They meet the weights' rows from `weight_row` on. No segment is empty.
struct Segment {
  int64_t first_pointer, offset, length, weight_row;
};

struct Product {
  const float* const* table;
  int64_t rows;
  const Segment* segments;
  int64_t segment_count;
  Panels weights;
  float* sums;  // Aligned, and so is each row.
  int64_t sums_stride;
  bool adds_to_sums = false;
  const float* next_weights = nullptr;  // They are prefetched, and so is what the ending touches.
  const Ending* ending = nullptr;
  bool finishes = false;  // Whether the results go through `ending`, and not to `sums`.
};

void Multiply(const Product& product);

}  // namespace ortops::convolution::ORTOPS_ISA

// The transforms of Winograd's algorithm, for each size of tile.
//
// A tile of outputs is Output(Input(pixels) * Weights(taps)), where * multiplies element by element. Each
// transform runs along the rows and then along the columns.
#pragma once

#include "ops/convolution/cpu/matrix.h"

namespace ortops::convolution::ORTOPS_ISA {

constexpr int kMostTileInputs = 11, kMostTileOutputs = 6;  // along one axis

// Sizes are along one axis.
struct Scheme {
  int stride;
  int outputs, inputs, elements;
  // Elements from this one on all meet the same transformed weights.
  int last_weight;
  // Rounding errors grow with the length of a sum, and larger tiles magnify them more.
  int64_t most_depth;

  // Reads `count` channels from `first` on of the tile whose pixel (y, x) is at `pixels[y * stride + x]`.
  // Writes whole vectors of each element.
  void (*transform_input)(const float* const* pixels, int64_t stride, int64_t first, int64_t count, float* to,
                          int64_t element_stride);
  // Makes one row of the transformed weights from the nine taps. Each tap and element has `count` numbers.
  void (*transform_weights)(const float* taps, int64_t tap_stride, int row, int64_t count, float* to,
                            int64_t element_stride);
  // Makes `count` channels, whole vectors, of a tile's pixels. Those of a row are `count` apart.
  void (*transform_output)(const float* sums, int64_t element_stride, int64_t count, float* to,
                           int64_t row_stride);

  int weights() const { return last_weight + 1; }
};

constexpr int kSchemeCount = 5;
const Scheme& SchemeAt(int index);

}  // namespace ortops::convolution::ORTOPS_ISA

// A large product, cut into blocks of pixels and output channels that threads take.
#pragma once

#include <vector>

#include "ops/convolution/cpu/results.h"
#include "ops/convolution/cpu/weights.h"

namespace ortops::convolution::ORTOPS_ISA {

// The left-hand side of the product: a row for each output pixel. Each algorithm finds them in its own way.
class Rows {
 public:
  // Fills `table` for a block of rows: pointer p of its row i goes to `table[p * block_rows + i]`. They may
  // lead into `workspace`, which has `workspace_per_row` floats for each row.
  virtual void Point(int64_t first, int64_t count, int64_t block_rows, const float** table,
                     float* workspace) const = 0;

  // The output pixels of as many of these rows as lie at even steps.
  virtual Pixels PixelsOf(int64_t first, int64_t count) const { return {first, count}; }

  int64_t count = 0;
  int64_t pointers_per_row = 1;
  int64_t workspace_per_row = 0;
  int64_t inputs_per_row = 0;  // How many floats a row has that its neighbours do not share.
  // Those of the first group, with `first_pointer` counting a row's pointers. Each further group's channels
  // follow those of the one before.
  std::vector<Segment> segments;

 protected:
  ~Rows() = default;
};

void MultiplyInBlocks(Context& context, const Rows& rows, const PackedWeights& weights,
                      const Results& results);

}  // namespace ortops::convolution::ORTOPS_ISA

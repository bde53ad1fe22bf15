// The input of a convolution, as pointers to its pixels.
//
// Padding, strides, slices, concatenation and upsampling only change where those pointers lead, so they cost
// no copy.
#pragma once

#include <optional>

#include "ops/convolution/cpu/matrix.h"
#include "ops/convolution/geometry.h"

namespace ortops::convolution::ORTOPS_ISA {

// Positions along a row: `count` of them from column `x` on, `step` apart. They may lie in the padding.
struct Line {
  int64_t image, y, x, step, count;
};

class Input {
 public:
  struct Copying {
    bool always = false;
    const float* scale = nullptr;    // [image][channel]
    int64_t left = 0, right = 0;     // Columns of zeros to add.
    int64_t pixels_per_pointer = 1;  // How many neighbours will be read through one pointer.
  };

  // The sources are copied into one channels-last tensor if they are channels-first, or if `copying` needs
  // it.
  Input(Context& context, Maps maps, const Copying& copying);

  // Writes where each pixel of the line has its channels of `source`. Padding leads to zeros.
  void Point(const Source& source, const Line& line, const float** pointers) const;

  const Maps& maps() const { return maps_; }
  const float* zeros() const { return zeros_.data(); }

 private:
  void CopyRow(int64_t image, int64_t y, const float* scale, float* to) const;

  Maps maps_;
  Scratch<float> zeros_;
  std::optional<Scratch<float>> copy_;
};

}  // namespace ortops::convolution::ORTOPS_ISA

#pragma once

#include <vector>

#include "core/tensor.h"

namespace ortops::roi {

// The limits of the other operators' maps: beyond them a float32 coordinate can round to outside the map.
inline void CheckLevels(const std::vector<Tensor>& levels, int height_axis = 2) {
  for (const Tensor& level : levels) {
    const int64_t height = level.shape[height_axis], width = level.shape[height_axis + 1];
    if (height > 1 << 24 || width > 1 << 24 || height * width > INT32_MAX) {
      Refuse("x", "sides of at most 2^24 and fewer than 2^31 cells in one channel", level);
    }
  }
}

}  // namespace ortops::roi

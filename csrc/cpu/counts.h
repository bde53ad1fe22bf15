// Checks `rois_num`, the number of boxes in each image.
#pragma once

#include <cstdint>

#include "core/error.h"

namespace ortops {

inline void CheckCounts(const int32_t* counts, int64_t batch, int64_t boxes) {
  const auto refuse = [&](const auto&... got) {
    Refuse("rois_num", Text("counts >= 0 that add up to R = ", boxes), got...);
  };
  int64_t total = 0;
  for (int64_t image = 0; image < batch; ++image) {
    total += counts[image];
    if (counts[image] < 0 || total > boxes)
      refuse(counts[image], " in row ", image, ", making a total of ", total);
  }
  if (total < boxes) refuse("a total of ", total, ", which leaves row ", total, " without an image");
}

}  // namespace ortops

// The levels of DeformableAttention and the cells that a sample reads, for the CPU and CUDA kernels alike.
#pragma once

#include <cmath>

#include "core/host_device.h"
#include "generated/detection.h"

namespace ortops::detection {

struct AttentionLevel {
  int height, width;
  int first_cell;
  int points_end;  // Its samples end before this one.
};

struct AttentionPyramid {
  AttentionLevel levels[16];

  ORTOPS_HD const AttentionLevel& LevelOf(int point) const {
    int level = 0;
    while (point >= levels[level].points_end) ++level;
    return levels[level];
  }
};

inline AttentionPyramid PyramidOf(const DeformableAttention& op) {
  AttentionPyramid pyramid{};
  int64_t cells = 0, points = 0;
  for (int level = 0; level < op.L; ++level) {
    const int64_t height = op.level_shapes.as<int64_t>()[2 * level];
    const int64_t width = op.level_shapes.as<int64_t>()[2 * level + 1];
    if (Lesser(height, width) < 1 || Greater(height, width) > 1 << 24) {
      Refuse("level_shapes", "sizes from 1 to 2^24", Dims{height, width}, " in row ", level);
    }
    points += op.points_per_level.empty() ? op.P / op.L : op.points_per_level[level];
    pyramid.levels[level] = {static_cast<int>(height), static_cast<int>(width), static_cast<int>(cells),
                             static_cast<int>(points)};
    cells += height * width;
  }
  if (cells != op.S) Refuse("level_shapes", Text("S = ", op.S, " cells in all"), cells);
  if (points != op.P) Refuse("points_per_level", Text("a sum of P = ", op.P), op.points_per_level);
  return pyramid;
}

// Along one axis, a sample lies between cells `low` and `low + 1`, either of which may be outside the level.
struct Straddle {
  int low;
  float fraction;  // The weight of `low + 1`; NaN if the location is not finite.
};

ORTOPS_HD Straddle StraddleAt(float location, int size, bool unit) {
  const float grid = unit ? 2 * location - 1 : location, length = static_cast<float>(size);
  const float place = Lesser(Greater(-2.0f, ((grid + 1) * length - 1) / 2), length);
  const float low = floorf(place);
  return {static_cast<int>(low), place - low + (location - location)};
}

// One of the four cells of a sample, counted within its level; -1 if it is outside.
struct WeightedCell {
  int cell;
  float weight;
};

ORTOPS_HD WeightedCell TapAt(Straddle x, Straddle y, int height, int width, int corner) {
  const unsigned column = x.low + corner % 2, row = y.low + corner / 2;
  const bool inside = (column < static_cast<unsigned>(width)) & (row < static_cast<unsigned>(height));
  return {inside ? static_cast<int>(row * width + column) : -1,
          (corner % 2 ? x.fraction : 1 - x.fraction) * (corner / 2 ? y.fraction : 1 - y.fraction)};
}

}  // namespace ortops::detection

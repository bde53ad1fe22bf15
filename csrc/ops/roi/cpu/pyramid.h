// What the operators that align boxes on a feature pyramid share.
#pragma once

#include "ops/roi/cpu/averaging.h"
#include "ops/roi/levels.h"

namespace ortops::roi::ORTOPS_ISA {

// Also fills the rows of `y` whose boxes are not finite.
template <class Op>
PlacedBoxes PlaceOnLevels(const Op& op) {
  PlacedBoxes boxes(op.rois, op.rois_num, op.N, [&](const Box& box) {
    return LevelOf(box, op.level_areas.begin(), op.x.size(), op.pixel_offset);
  });
  boxes.FillOtherRows(op.y, kNaN);
  return boxes;
}

template <class Op>
AlignedTaps TapsOf(const Op& op) {
  return {op.spatial_scales.begin(), static_cast<int>(op.sampling_ratio), op.aligned};
}

}  // namespace ortops::roi::ORTOPS_ISA

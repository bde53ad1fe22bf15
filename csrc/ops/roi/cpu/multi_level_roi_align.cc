// MultiLevelRoiAlign.
#include "ops/roi/cpu/averaging.h"
#include "ops/roi/levels.h"

namespace ortops::roi::ORTOPS_ISA {

void Run(const MultiLevelRoiAlign& op, Context& context) {
  CheckLevels(op.x);
  const PlacedBoxes boxes(op.rois, op.rois_num, op.N, [&](const Box& box) {
    return LevelOf(box, op.level_areas.begin(), op.x.size(), op.pixel_offset);
  });
  boxes.FillOtherRows(op.y, kNaN);
  const AlignedTaps taps{op.spatial_scales.begin(), static_cast<int>(op.sampling_ratio), op.aligned};
  Average(taps, GridOf(op, op.C), boxes, op.x.data(), op.y.as<float>(), context);
}

}  // namespace ortops::roi::ORTOPS_ISA

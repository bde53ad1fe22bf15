// PSRoiAlign.
#include "ops/roi/cpu/averaging.h"

namespace ortops::roi::ORTOPS_ISA {

void Run(const PSRoiAlign& op, Context& context) {
  PlacedBoxes boxes(op);
  const AlignedTaps taps{&op.spatial_scale, static_cast<int>(op.sampling_ratio), true};
  const Grid grid = PositionSensitiveGrid(op);
  Average(taps, grid, boxes, &op.x, op.y.as<float>(), context);
  for (const PlacedBox& box : boxes.finite) {
    const float down = taps.Bins(box, {box.box.y, grid.rows, 0, true}).step;
    const float across = taps.Bins(box, {box.box.x, grid.columns, 0, false}).step;
    if (op.sampling_ratio == 0 && (ceilf(down) == 0 || ceilf(across) == 0))
      boxes.other_rows.push_back(box.row);
  }
  boxes.FillOtherRows(op.y, kNaN);
}

}  // namespace ortops::roi::ORTOPS_ISA

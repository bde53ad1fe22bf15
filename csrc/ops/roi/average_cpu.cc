// PSRoiPool with its gradient, and the two kinds of RoiAlign.
#include "generated/roi.h"
#include "ops/roi/averaging.h"
#include "ops/roi/levels.h"

namespace ortops::ORTOPS_ISA {
namespace {

template <class Op>
Grid PositionSensitiveGrid(const Op& op) {
  return GridOf(op, op.output_channels, op.pooled_height, op.pooled_width);
}

}  // namespace

void Run(const PSRoiPool& op, Context& context) {
  const PlacedBoxes boxes(op);
  boxes.FillOtherRows(op.y, kNaN);
  Average(CellMeanTaps(op), PositionSensitiveGrid(op), boxes, &op.x, op.y.as<float>(), context);
}

void Run(const PSRoiPoolGrad& op, Context& context) {
  Spread(CellMeanTaps(op), PositionSensitiveGrid(op), PlacedBoxes(op), op.dy, op.dx, context);
}

void Run(const MultiLevelRoiAlign& op, Context& context) {
  CheckLevels(op.x);
  const PlacedBoxes boxes(op.rois, op.rois_num, op.N, [&](const Box& box) {
    return LevelOf(box, op.level_areas.begin(), op.x.size(), op.pixel_offset);
  });
  boxes.FillOtherRows(op.y, kNaN);
  const AlignedTaps taps{op.spatial_scales.begin(), static_cast<int>(op.sampling_ratio), op.aligned};
  Average(taps, GridOf(op, op.C), boxes, op.x.data(), op.y.as<float>(), context);
}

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

}  // namespace ortops::ORTOPS_ISA

// PSRoiPool and its gradient.
#include "ops/roi/cpu/averaging.h"

namespace ortops::roi::ORTOPS_ISA {

void Run(const PSRoiPool& op, Context& context) {
  const PlacedBoxes boxes(op);
  boxes.FillOtherRows(op.y, kNaN);
  Average(CellMeanTaps(op), PositionSensitiveGrid(op), boxes, &op.x, op.y.as<float>(), context);
}

void Run(const PSRoiPoolGrad& op, Context& context) {
  Spread(CellMeanTaps(op), PositionSensitiveGrid(op), PlacedBoxes(op), op.dy, op.dx, context);
}

}  // namespace ortops::roi::ORTOPS_ISA

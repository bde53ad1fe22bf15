// MultiLevelRoiAlign.
#include "ops/roi/cpu/pyramid.h"

namespace ortops::roi::ORTOPS_ISA {

void Run(const MultiLevelRoiAlign& op, Context& context) {
  CheckLevels(op.x);
  Average(TapsOf(op), GridOf(op, op.C), PlaceOnLevels(op), op.x.data(), op.y.as<float>(), context);
}

}  // namespace ortops::roi::ORTOPS_ISA

// NhwcRoiAlign.
#include "ops/roi/cpu/pyramid.h"

namespace ortops::roi::ORTOPS_ISA {

void Run(const NhwcRoiAlign& op, Context& context) {
  CheckLevels(op.x, 1);
  const bool to_planes = op.y_layout == NhwcRoiAlign::YLayout::kNchw;
  AverageNhwc(TapsOf(op), GridOf(op, op.C), PlaceOnLevels(op), op.x.data(), op.y.as<float>(), to_planes,
              context);
}

}  // namespace ortops::roi::ORTOPS_ISA

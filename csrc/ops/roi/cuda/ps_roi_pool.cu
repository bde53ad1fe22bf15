// PSRoiPool and its gradient.
#include "ops/roi/cuda/averaging.h"

namespace ortops::roi::cuda {
namespace {

template <class Op>
CellSampler CellSamplerOf(const Op& op) {
  return CellSampler{op.convention == Op::Convention::kTorchvision};
}

}  // namespace

void Run(const PSRoiPool& op, Context& context) {
  PositionSensitivePlan(op, context).Forward<Mean<CellSampler>>(CellSamplerOf(op), op.y);
}

void Run(const PSRoiPoolGrad& op, Context& context) {
  Plan plan = PositionSensitivePlan(op, context);
  Backward(plan, CellSamplerOf(op), op.dy, op.dx);
}

}  // namespace ortops::roi::cuda

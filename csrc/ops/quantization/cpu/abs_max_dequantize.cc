// AbsMaxDequantize.
#include "ops/quantization/cpu/scaling.h"

namespace ortops::quantization::ORTOPS_ISA {

void Run(const AbsMaxDequantize& op, Context& context) {
  const auto restore = [qmax = op.qmax](FloatVector x, FloatVector scale) {
    return hn::Div(hn::Mul(x, scale), Splat(qmax));
  };
  Map(op, context, restore, CheckedScales(op.scale));
}

}  // namespace ortops::quantization::ORTOPS_ISA

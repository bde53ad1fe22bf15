// PSRoiAlign.
#include "ops/roi/cuda/averaging.h"

namespace ortops::roi::cuda {

void Run(const PSRoiAlign& op, Context& context) {
  const AlignedSampler sampler{static_cast<int>(op.sampling_ratio), /*aligned=*/true, /*needs_samples=*/true};
  PositionSensitivePlan(op, context).Forward<Mean<AlignedSampler>>(sampler, op.y);
}

}  // namespace ortops::roi::cuda

// MultiLevelRoiAlign.
#include "ops/roi/cuda/averaging.h"
#include "ops/roi/levels.h"

namespace ortops::roi::cuda {

void Run(const MultiLevelRoiAlign& op, Context& context) {
  CheckLevels(op.x);
  Job job = JobOf(op, op.C);
  job.level_count = static_cast<int>(op.x.size());
  job.pixel_offset = op.pixel_offset;
  for (int level = 0; level < job.level_count; ++level) {
    job.levels[level] = LevelFrom(op.x[level], op.spatial_scales[level]);
    if (level > 0) job.level_areas[level - 1] = op.level_areas[level - 1];
  }
  const AlignedSampler sampler{static_cast<int>(op.sampling_ratio), op.aligned, /*needs_samples=*/false};
  Plan(context, job, op.rois_num, op.x[0]).Forward<Mean<AlignedSampler>>(sampler, op.y);
}

}  // namespace ortops::roi::cuda

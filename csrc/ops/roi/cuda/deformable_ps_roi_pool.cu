// DeformablePSRoiPool and its gradient.
#include "ops/roi/cuda/averaging.h"

namespace ortops::roi::cuda {
namespace {

__global__ __launch_bounds__(kThreads) void CountSamples(const __grid_constant__ Job job,
                                                         DeformedSampler sampler, float* counts) {
  struct Count {
    int samples;
    __device__ void Assign(const DeformedSampler::Cursor& cursor) { samples = cursor.left.size(); }
  };
  __shared__ Bin<Count> bins[kTileBins];
  ForEachTile(job, [&](const Tile& tile) {
    if (tile.usable) PrepareBins(job, tile, sampler, bins);
    ForEachOutput(job, tile, [&](int, int bin, int64_t output) {
      counts[output] = tile.usable ? bins[bin].rows.samples * bins[bin].columns.samples : 0;
    });
  });
}

struct ShiftGradient {
  using Tap = SlopedCell;
  DeformedSampler sampler;
  AnyFloats x;
  float* dtrans;

  __device__ void Read(Slopes& slopes, int64_t cell, float dy, Tap row, Tap column) const {
    const float value = x[cell] * dy;
    slopes.across = fmaf(value, row.weight * column.slope, slopes.across);
    slopes.down = fmaf(value, row.slope * column.weight, slopes.down);
  }

  // Each run of `lanes` threads shares a bin. The whole warp must call.
  __device__ void Add(const Tile& tile, int bin, Slopes slopes, int lanes) const {
    slopes = WarpReduce(slopes, cuda::Add{}, lanes);
    if (bin >= tile.bins || threadIdx.x % lanes != 0) return;
    const int i = (tile.first_bin + bin) / sampler.columns, j = (tile.first_bin + bin) % sampler.columns;
    for (const bool vertical : {false, true}) {
      const float slope = vertical ? slopes.down : slopes.across;
      const float length = DeformableBins(vertical ? tile.box.y : tile.box.x, tile.level.scale, 1, 1).length;
      if (slope == 0) continue;  // A huge box's length may be infinite.
      atomicAdd(dtrans + sampler.ShiftIndex(tile, i, j, vertical), slope * sampler.trans_std * length);
    }
  }

  __device__ void Spoil(const Tile& tile) const {
    for (int part : BlockItems(2 * sampler.parts())) atomicAdd(dtrans + sampler.FirstShift(tile) + part, NAN);
  }
};

template <class Op>
DeformedSampler DeformedSamplerOf(const Op& op) {
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  return {op.trans,
          narrow(op.sample_per_part),
          narrow(op.part_size[0]),
          narrow(op.part_size[1]),
          narrow(op.pooled_height),
          narrow(op.pooled_width),
          op.trans ? op.K2 / 2 : 1,
          op.trans_std};
}

template <class Op>
Plan DeformedPlan(const Op& op, Context& context) {
  Job job = SingleLevelJob(op, op.output_channels, op.group_size[0], op.group_size[1]);
  job.classes = DeformedSamplerOf(op).classes;
  return {context, job, op.rois_num, op.x};
}

}  // namespace

void Run(const DeformablePSRoiPool& op, Context& context) {
  Plan plan = DeformedPlan(op, context);
  plan.Forward<Mean<DeformedSampler>>(DeformedSamplerOf(op), op.y);
  if (op.top_count) plan.ForTiles(CountSamples, DeformedSamplerOf(op), op.top_count.as<float>());
}

void Run(const DeformablePSRoiPoolGrad& op, Context& context) {
  Plan plan = DeformedPlan(op, context);
  const DeformedSampler sampler = DeformedSamplerOf(op);
  if (!op.dtrans) return Backward(plan, sampler, op.dy, op.dx);
  plan.PackMaps();
  AnyFloats x = op.x;
  x.data = plan.job().levels[0].data;
  float* dtrans = plan.BeginSums(op.dtrans);
  Backward(plan, sampler, op.dy, op.dx, ShiftGradient{sampler, x, dtrans});
  plan.EndSums(dtrans, op.dtrans);
}

}  // namespace ortops::roi::cuda

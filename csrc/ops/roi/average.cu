// The operators that average over bins, and their gradients: one engine, fed by different samplers.
#include "generated/roi.h"
#include "ops/roi/cuda_plan.h"
#include "ops/roi/cuda_taps.h"
#include "ops/roi/levels.h"

namespace ortops::cuda {
namespace {

template <class Sampler>
struct Mean {
  using Axis = TapAxis<typename Sampler::Cursor, WeightedCell>;

  template <int N, class T>
  static __device__ Pack<float, N> Of(const Bin<Axis>& bin, const T* plane, const Strides& strides) {
    Pack<float, N> total, line{};
    for (float& value : total.items) value = IsDefined(bin) ? 0 : NAN;
    ForEachTap(
        bin,
        [&](WeightedCell row, WeightedCell column) {
          const Pack<T, N> cell = LoadPack<N>(plane + strides.Cell(row.cell, column.cell));
          for (int lane = 0; lane < N; ++lane)
            line[lane] = fmaf(column.weight, ToFloat(cell[lane]), line[lane]);
        },
        [&](WeightedCell row) {
          for (int lane = 0; lane < N; ++lane) total[lane] = fmaf(row.weight, line[lane], total[lane]);
          line = {};
        });
    return total;
  }
};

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

// The derivatives of the loss by a bin's shift, in cells.
struct Slopes {
  float across, down;
  __device__ Slopes operator+(Slopes other) const { return {across + other.across, down + other.down}; }
};

// What a gradient without `dtrans` does about shifts.
struct NoShifts {
  using Tap = WeightedCell;
  __device__ void Read(Slopes&, int64_t, float, Tap, Tap) const {}
  __device__ void Add(const Tile&, int, Slopes, int) const {}
  __device__ void Spoil(const Tile&) const {}
};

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

// The forward walk as a scatter. Neighbouring threads take neighbouring channels of a bin, so their atomic
// adds never collide, and on packed maps they are contiguous.
template <class Sampler, class Shifts>
__global__ __launch_bounds__(kThreads) void Scatter(const __grid_constant__ Job job, Sampler sampler,
                                                    AnyFloats dy, float* dx, Shifts shifts) {
  using Tap = typename Shifts::Tap;
  __shared__ Bin<TapAxis<typename Sampler::Cursor, Tap>> bins[kTileBins];
  __shared__ Staged staged;
  ForEachTile(job, [&](const Tile& tile) {
    if (!tile.usable) return shifts.Spoil(tile);
    ForEachOutput(job, tile,
                  [&](int channel, int bin, int64_t output) { staged[channel][bin] = dy[output]; });
    PrepareBins(job, tile, sampler, bins);
    const Strides strides(job, tile);
    const int lanes = Lesser(kWarp, 1 << (32 - __clz(tile.channels - 1)));
    for (int first = 0; first < tile.bins; first += kThreads / lanes) {
      const int bin = first + threadIdx.x / lanes;
      const bool defined = bin < tile.bins && IsDefined(bins[bin]);
      Slopes slopes = defined ? Slopes{0, 0} : Slopes{NAN, NAN};
      for (int channel = threadIdx.x % lanes; defined && channel < tile.channels; channel += lanes) {
        const int64_t plane = strides.Plane(channel, bins[bin].group);
        const float share = staged[channel][bin];
        const auto scatter = [&](Tap row, Tap column) {
          const int64_t cell = plane + strides.Cell(row.cell, column.cell);
          atomicAdd(dx + cell, share * row.weight * column.weight);
          shifts.Read(slopes, cell, share, row, column);
        };
        ForEachTap(bins[bin], scatter, [](Tap) {});
      }
      shifts.Add(tile, bin, slopes, lanes);
    }
  });
}

template <class Sampler, class Shifts = NoShifts>
void Backward(Plan& plan, const Sampler& sampler, const Tensor& dy, const Tensor& dx, Shifts shifts = {}) {
  float* sums = plan.BeginMapGradient(dx);
  plan.ForTiles(Scatter<Sampler, Shifts>, sampler, dy, sums, shifts);
  plan.EndMapGradient(sums, dx);
}

template <class Op>
Plan PositionSensitivePlan(const Op& op, Context& context) {
  return {context, SingleLevelJob(op, op.output_channels, op.pooled_height, op.pooled_width), op.rois_num,
          op.x};
}

template <class Op>
CellSampler CellSamplerOf(const Op& op) {
  return CellSampler{op.convention == Op::Convention::kTorchvision};
}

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

void Run(const PSRoiPool& op, Context& context) {
  PositionSensitivePlan(op, context).Forward<Mean<CellSampler>>(CellSamplerOf(op), op.y);
}

void Run(const PSRoiPoolGrad& op, Context& context) {
  Plan plan = PositionSensitivePlan(op, context);
  Backward(plan, CellSamplerOf(op), op.dy, op.dx);
}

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

void Run(const PSRoiAlign& op, Context& context) {
  const AlignedSampler sampler{static_cast<int>(op.sampling_ratio), /*aligned=*/true, /*needs_samples=*/true};
  PositionSensitivePlan(op, context).Forward<Mean<AlignedSampler>>(sampler, op.y);
}

}  // namespace ortops::cuda

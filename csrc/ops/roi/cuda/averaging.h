// The one engine behind the operators that average over bins and their gradients, fed by different samplers.
#pragma once

#include "ops/roi/cuda/plan.h"
#include "ops/roi/cuda/taps.h"

namespace ortops::roi::cuda {
namespace {  // Emulation needs kernels to be local to their file.

template <class Sampler>
struct Mean {
  using Axis = TapAxis<typename Sampler::Cursor, WeightedCell>;

  template <int N, class T>
  static __device__ Pack<float, N> Of(const Bin<Axis>& bin, const T* plane, const TileStrides& strides) {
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
    const TileStrides strides(job, tile);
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

}  // namespace

}  // namespace ortops::roi::cuda

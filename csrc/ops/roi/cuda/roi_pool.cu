// RoiPool and its gradient.
#include "ops/roi/cuda/plan.h"

namespace ortops::roi::cuda {
namespace {

struct Cells : Span {
  __device__ void Assign(Span span) { static_cast<Span&>(*this) = span; }
};

struct MaxSampler {
  __device__ Span operator()(const Tile&, const Side& side) const {
    return MaxPoolBins(side.box, side.scale, side.bins, side.size)[side.bin];
  }
};

__device__ bool IsEmpty(const Bin<Cells>& bin) { return bin.rows.size() == 0 || bin.columns.size() == 0; }

struct Maximum {
  using Axis = Cells;

  template <int N, class T>
  static __device__ Pack<float, N> Of(const Bin<Cells> bin, const T* plane, const TileStrides& strides) {
    Pack<float, N> best;
    for (float& value : best.items) value = IsEmpty(bin) ? 0 : -FLT_MAX;
    for (int row = bin.rows.begin; row < bin.rows.end; ++row) {
#pragma unroll 4
      for (int column = bin.columns.begin; column < bin.columns.end; ++column) {
        const Pack<T, N> cell = LoadPack<N>(plane + strides.Cell(row, column));
        for (int lane = 0; lane < N; ++lane) best[lane] = fmaxf(best[lane], ToFloat(cell[lane]));
      }
    }
    return best;
  }
};

struct Winner {
  float value;
  int cell;
};

template <class T>
__device__ Winner FindWinner(const Bin<Cells> bin, const T* plane, int width) {
  Winner winner{IsEmpty(bin) ? 0 : -FLT_MAX, -1};
  for (int row = bin.rows.begin; row < bin.rows.end; ++row) {
    for (int cell = row * width + bin.columns.begin; cell < row * width + bin.columns.end; ++cell) {
      if (ToFloat(plane[cell]) > winner.value) winner = {ToFloat(plane[cell]), cell};
    }
  }
  return winner;
}

// These two read planar maps, whose indices are what argmax holds.
template <class T>
__global__ __launch_bounds__(kThreads) void PoolWithArgmax(const __grid_constant__ Job job, T* y,
                                                           int64_t* argmax) {
  __shared__ Bin<Cells> bins[kTileBins];
  ForEachTile(job, [&](const Tile& tile) {
    if (tile.usable) PrepareBins(job, tile, MaxSampler{}, bins);
    const TileStrides strides(job, tile);
    const T* x = static_cast<const T*>(tile.level.data);
    ForEachOutput(job, tile, [&](int channel, int bin, int64_t output) {
      const Winner winner = tile.usable
                                ? FindWinner(bins[bin], x + strides.Plane(channel, 0), tile.level.width)
                                : Winner{NAN, -1};
      y[output] = FromFloat<T>(winner.value);
      argmax[output] = winner.cell;
    });
  });
}

// A given argmax that lies outside the plane turns the plane's first cell to NaN.
template <class T>
__global__ __launch_bounds__(kThreads) void RouteGradient(const __grid_constant__ Job job, const T* dy,
                                                          const int64_t* argmax, float* dx) {
  __shared__ Bin<Cells> bins[kTileBins];
  ForEachTile(job, [&](const Tile& tile) {
    if (!tile.usable) return;
    if (!argmax) PrepareBins(job, tile, MaxSampler{}, bins);
    const TileStrides strides(job, tile);
    const T* x = static_cast<const T*>(tile.level.data);
    ForEachOutput(job, tile, [&](int channel, int bin, int64_t output) {
      const int64_t plane = strides.Plane(channel, 0);
      const int64_t cell = argmax ? argmax[output] : FindWinner(bins[bin], x + plane, tile.level.width).cell;
      if (cell == -1) return;
      const bool inside = cell >= 0 && cell < tile.level.height * tile.level.width;
      atomicAdd(dx + plane + (inside ? cell : 0), inside ? ToFloat(dy[output]) : NAN);
    });
  });
}

}  // namespace

void Run(const RoiPool& op, Context& context) {
  const Plan::Layout layout = op.argmax ? Plan::Layout::kPlanar : Plan::Layout::kCheapest;
  Plan plan(context, SingleLevelJob(op, op.C), op.rois_num, op.x, layout);
  if (!op.argmax) return plan.Forward<Maximum>(MaxSampler{}, op.y);
  WithFloat(op.x, [&](auto element) {
    using T = decltype(element);
    plan.ForTiles(PoolWithArgmax<T>, op.y.as<T>(), op.argmax.as<int64_t>());
  });
}

void Run(const RoiPoolGrad& op, Context& context) {
  Plan plan(context, SingleLevelJob(op, op.C), op.rois_num, op.x, Plan::Layout::kPlanar);
  float* dx = plan.BeginSums(op.dx);
  WithFloat(op.x, [&](auto element) {
    using T = decltype(element);
    plan.ForTiles(RouteGradient<T>, op.dy.as<T>(), op.argmax.as<int64_t>(), dx);
  });
  plan.EndSums(dx, op.dx);
}

}  // namespace ortops::roi::cuda

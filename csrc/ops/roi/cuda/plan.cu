#include "cuda/running_sum.h"
#include "ops/roi/cuda/plan.h"

namespace ortops::roi::cuda {
namespace {

// For each image and group, a matrix of channels by cells. It moves in squares of kWarp by kWarp.
template <class Index>
struct Matrices {
  Index map_channels, channels, packed_channels, groups, cells, squares_across, squares_down, squares;

  Matrices(const Job& job, const Level& level)
      : map_channels(job.map_channels),
        channels(job.channels),
        packed_channels(job.packed_channels),
        groups(job.groups()),
        cells(Index{level.height} * level.width),
        squares_across(CeilDiv<Index>(cells, kWarp)),
        squares_down(CeilDiv<Index>(packed_channels, kWarp)),
        squares(job.boxes.batch * groups * squares_across * squares_down) {}
};

// Packing fills the channels that pad a cell with zeros.
template <bool kPack, class From, class To, class Index>
__global__ __launch_bounds__(kThreads) void Transpose(const From* __restrict__ from, To* __restrict__ to,
                                                      Matrices<Index> m) {
  __shared__ float square[kWarp][kWarp + 1];
  for (Index index : ItemsOfBlock(m.squares)) {
    const Index first_channel = index % m.squares_down * kWarp;
    const Index first_cell = index / m.squares_down % m.squares_across * kWarp;
    const Index matrix = index / m.squares_down / m.squares_across;
    const Index first_plane = matrix / m.groups * m.map_channels + matrix % m.groups;
    // Calls visit(value, index, whether it is padding), with lanes along the contiguous axis of that layout.
    const auto walk = [&](bool packed, const auto& visit) {
#pragma unroll
      for (int line = 0; line < kWarp; line += kThreads / kWarp) {
        const int down = packed ? Lane() : line + Warp(), across = packed ? line + Warp() : Lane();
        const Index channel = first_channel + down, cell = first_cell + across;
        if (cell >= m.cells || channel >= (packed ? m.packed_channels : m.channels)) continue;
        visit(square[down][across],
              packed ? (matrix * m.cells + cell) * m.packed_channels + channel
                     : (first_plane + channel * m.groups) * m.cells + cell,
              channel >= m.channels);
      }
    };
    walk(!kPack, [&](float& value, Index at, bool) { value = ToFloat(from[at]); });
    __syncthreads();
    walk(kPack, [&](float& value, Index at, bool padding) { to[at] = FromFloat<To>(padding ? 0 : value); });
    __syncthreads();
  }
}

template <bool kPack, class From, class To>
void LaunchTranspose(Context& context, const Job& job, const Level& level, const From* from, To* to) {
  const int64_t planes = Greater(job.map_channels, int64_t{job.packed_channels} * job.groups());
  WithIndex(job.boxes.batch * planes * level.height * level.width, [&](auto index) {
    using Index = decltype(index);
    const Matrices<Index> matrices(job, level);
    Launch(context, Transpose<kPack, From, To, Index>, {BlocksFor(matrices.squares, 1)}, from, to, matrices);
  });
}

__global__ void Narrow(const float* from, __half* to, int64_t count) {
  for (int64_t index : GridItems(count)) to[index] = FromFloat<__half>(from[index]);
}

}  // namespace

Plan::Plan(Context& context, const Job& job, const Tensor& rois_num, const Tensor& x, Layout layout)
    : context_(context), job_(job), x_(x) {
  if (rois_num) {
    auto* starts = Allocate<int64_t>(job.boxes.batch + 1);
    LaunchRunningSum(context, rois_num.as<int32_t>(), job.boxes.batch, starts);
    job_.boxes.starts = starts;
  }
  job_.class_channels = job.channels / job.classes;
  const bool packed = layout == Layout::kCheapest && PackingPays();
  job_.packed_channels = packed ? CeilDiv<int>(job.channels, kPackWidth) * kPackWidth : 0;
  ChooseTiles();
}

// Packing touches each element about as dearly as a warp's load touches one more cache line. In planes, a bin
// reads about 12 cells: each on a line of its own if bins have their own planes, and a quarter as many if
// not.
bool Plan::PackingPays() const {
  const bool classes_align = job_.classes == 1 || job_.class_channels % kPackWidth == 0;
  if (job_.class_channels < 2 * kPackWidth || job_.channels > 1 << 30 || !classes_align) return false;
  double cells = 0;
  for (int level = 0; level < job_.level_count; ++level) {
    cells += static_cast<double>(job_.levels[level].height) * job_.levels[level].width;
  }
  const double lines = static_cast<double>(job_.boxes.count) * job_.bins() * (job_.groups() > 1 ? 12 : 3);
  return lines > cells * job_.boxes.batch * job_.groups();
}

// Tiles of equal size, and smaller ones while there are too few to fill the device.
void Plan::ChooseTiles() {
  const int64_t tiles_per_run = job_.boxes.count * job_.classes * CeilDiv(job_.bins(), kTileBins);
  const int64_t least = job_.packed_channels ? kWarp : kThreads / kTileBins;
  const int64_t wanted = 4 * Multiprocessors();
  int64_t size = kTileChannels;
  while (size > least && tiles_per_run * CeilDiv(job_.class_channels, size) < wanted) size /= 2;
  const int64_t tiles = Greater<int64_t>(CeilDiv(job_.class_channels, size), 1);
  job_.tile_channels = Greater<int>(CeilDiv(job_.class_channels, tiles * kPackWidth), 1) * kPackWidth;
  job_.tiles_per_class = CeilDiv<int64_t>(job_.class_channels, job_.tile_channels);
}

int64_t Plan::PackedSize(const Level& level) const {
  return job_.boxes.batch * job_.groups() * level.height * level.width * job_.packed_channels;
}

void Plan::PackMaps() {
  if (!job_.packed_channels) return;
  WithFloat(x_, [&](auto element) {
    using T = decltype(element);
    for (Level* level = job_.levels; level < job_.levels + job_.level_count; ++level) {
      T* packed = Allocate<T>(PackedSize(*level));
      LaunchTranspose<true>(context_, job_, *level, static_cast<const T*>(level->data), packed);
      level->data = packed;
    }
  });
}

float* Plan::BeginMapGradient(const Tensor& dx) {
  if (!job_.packed_channels) return BeginSums(dx);
  float* sums = Allocate<float>(PackedSize(job_.levels[0]));
  Zero(context_, sums, PackedSize(job_.levels[0]));
  return sums;
}

void Plan::EndMapGradient(float* sums, const Tensor& dx) {
  if (!job_.packed_channels) return EndSums(sums, dx);
  WithFloat(dx, [&](auto element) {
    using T = decltype(element);
    if (job_.map_channels > job_.channels * job_.groups()) Zero(context_, dx.as<T>(), dx.size());
    LaunchTranspose<false>(context_, job_, job_.levels[0], sums, dx.as<T>());
  });
}

float* Plan::BeginSums(const Tensor& output) {
  float* sums = output.type == DataType::kFloat ? output.as<float>() : Allocate<float>(output.size());
  Zero(context_, sums, output.size());
  return sums;
}

void Plan::EndSums(const float* sums, const Tensor& output) {
  if (output.type == DataType::kFloat) return;
  Launch(context_, Narrow, {BlocksFor(output.size())}, sums, output.as<__half>(), output.size());
}

}  // namespace ortops::roi::cuda

// How the CUDA kernels split their work. A block takes a tile: some channels and bins of one box.
#pragma once

#include "cuda/launch.h"
#include "cuda/numbers.h"
#include "cuda/threads.h"
#include "generated/roi.h"
#include "ops/roi/geometry.h"

namespace ortops::roi::cuda {

constexpr int kTileBins = 64;
constexpr int kTileChannels = 64;
constexpr int kPackWidth = 4;

struct Boxes {
  AnyFloats rois;
  int64_t count, batch;
  bool indexed;           // Whether each row starts with its image.
  const int64_t* starts;  // The running sum of rois_num, if there is one.

  // Negative if the row has none.
  __device__ int64_t ImageOf(int64_t row) const {
    if (indexed) return IsImageIndex(rois[row * 5], batch) ? static_cast<int64_t>(rois[row * 5]) : -1;
    if (!starts) return 0;
    if (starts[batch] != count) return -1;
    int64_t low = 0, high = batch - 1;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      starts[middle + 1] > row ? high = middle : low = middle + 1;
    }
    return low;
  }

  __device__ Box operator[](int64_t row) const {
    const int64_t first = indexed ? row * 5 + 1 : row * 4;
    return {{rois[first], rois[first + 2]}, {rois[first + 1], rois[first + 3]}};
  }
};

struct Level {
  void* data;
  int height, width;
  float scale;
};

// A node, as every kernel sees it.
struct Job {
  Boxes boxes;
  Level levels[kMaxRank];
  float level_areas[kMaxRank];
  int level_count = 1;
  bool pixel_offset = false;

  int rows, columns;                      // Of bins.
  int group_rows = 1, group_columns = 1;  // Of position-sensitive channels.
  int64_t map_channels, channels;         // Of x and of y.
  unsigned classes = 1;                   // Equal runs of channels, each with its own geometry.

  // The rest is set by Plan.
  int packed_channels;  // If not 0, the maps are [N][groups][H][W][packed_channels] instead of [N][C][H][W].
  int64_t class_channels;
  int tile_channels;
  unsigned tiles_per_class;

  ORTOPS_HD int bins() const { return rows * columns; }
  ORTOPS_HD int groups() const { return group_rows * group_columns; }
  Grid grid() const {
    return {
        {BlocksFor(boxes.count, 1), BlocksFor(classes * tiles_per_class, 1), BlocksFor(bins(), kTileBins)}};
  }
};

struct Tile {
  int64_t row, image;
  Box box;
  bool usable;  // Whether the box is finite and has an image.
  Level level;
  unsigned of_class;
  int64_t first_channel;
  int channels, first_bin, bins;
  int64_t first_output;  // Of the tile's first channel and bin.
};

// Boxes vary fastest over the grid, so blocks that run together read the same channels from the cache.
// A barrier follows each tile, so that the next may reuse shared memory.
template <class Visit>
__device__ __forceinline__ void ForEachTile(const Job& job, const Visit& visit) {
  Tile tile;
  for (int64_t row : ItemsOfBlock(job.boxes.count)) {
    tile.row = row;
    tile.image = job.boxes.ImageOf(row);
    tile.box = job.boxes[row];
    tile.usable = tile.image >= 0 && tile.box.finite();
    tile.level = job.levels[LevelOf(tile.box, job.level_areas, job.level_count, job.pixel_offset)];
    for (unsigned index = blockIdx.y; index < job.classes * job.tiles_per_class; index += gridDim.y) {
      tile.of_class = index / job.tiles_per_class;
      const int64_t skipped = int64_t{index % job.tiles_per_class} * job.tile_channels;
      tile.first_channel = tile.of_class * job.class_channels + skipped;
      tile.channels = static_cast<int>(Lesser<int64_t>(job.tile_channels, job.class_channels - skipped));
      for (int bin = blockIdx.z * kTileBins; bin < job.bins(); bin += gridDim.z * kTileBins) {
        tile.first_bin = bin;
        tile.bins = Lesser(kTileBins, job.bins() - bin);
        tile.first_output = (row * job.channels + tile.first_channel) * job.bins() + bin;
        visit(tile);
        __syncthreads();
      }
    }
  }
}

// Calls visit(channel, bin, index into y), with neighbouring threads on neighbouring elements.
template <class Visit>
__device__ __forceinline__ void ForEachOutput(const Job& job, const Tile& tile, const Visit& visit) {
  for (int item : BlockItems(tile.channels * tile.bins)) {
    const int channel = item / tile.bins, bin = item % tile.bins;
    visit(channel, bin, tile.first_output + (channel * job.bins() + bin));
  }
}

// Where a tile's cells lie in its map. Only the products are 64-bit.
struct TileStrides {
  int64_t first, group, channel, row;
  int column;

  __device__ TileStrides(const Job& job, const Tile& tile) {
    const int64_t cells = int64_t{tile.level.height} * tile.level.width;
    column = job.packed_channels ? job.packed_channels : 1;
    row = int64_t{tile.level.width} * column;
    group = cells * column;
    channel = job.packed_channels ? 1 : cells * job.groups();
    const int64_t image = job.packed_channels ? group * job.groups() : cells * job.map_channels;
    first = tile.image * image + tile.first_channel * channel;
  }

  __device__ int64_t Plane(int of_channel, int of_group) const {
    return first + of_channel * channel + of_group * group;
  }
  __device__ int64_t Cell(int of_row, int of_column) const {
    return of_row * row + int64_t{of_column} * column;
  }
};

// One axis of one bin.
struct Side {
  bool vertical;
  int i, j;  // The bin's row and column.
  Interval box;
  int bin, bins, size;
  float scale;
};

template <class Axis>
struct Bin {
  Axis rows, columns;
  int group;
};

// Works out each bin's geometry once for all channels. `Axis::Assign` takes what the sampler gives for a
// side.
template <class Sampler, class Axis>
__device__ __forceinline__ void PrepareBins(const Job& job, const Tile& tile, const Sampler& sampler,
                                            Bin<Axis>* bins) {
  for (int item : BlockItems(2 * tile.bins)) {
    Bin<Axis>& bin = bins[item / 2];
    const int i = (tile.first_bin + item / 2) / job.columns, j = (tile.first_bin + item / 2) % job.columns;
    const Level& level = tile.level;
    const Side side = item % 2 ? Side{true, i, j, tile.box.y, i, job.rows, level.height, level.scale}
                               : Side{false, i, j, tile.box.x, j, job.columns, level.width, level.scale};
    (side.vertical ? bin.rows : bin.columns).Assign(sampler(tile, side));
    if (side.vertical) {
      bin.group = GroupOf(i, job.rows, job.group_rows) * job.group_columns +
                  GroupOf(j, job.columns, job.group_columns);
    }
  }
  __syncthreads();
}

// Turns a tile between the order of y and the order of packed maps. The odd width spreads it over banks.
using Staged = float[kTileChannels][kTileBins + 1];

// The forward pass of every operator. With packed maps, neighbouring threads take neighbouring channels of a
// bin, N at a time: their loads are contiguous and their loops alike. Otherwise they take neighbouring bins.
template <class Pooling, class T, int N, class Sampler>
__global__ __launch_bounds__(kThreads, 4) void Pool(const __grid_constant__ Job job, Sampler sampler,
                                                    AnyFloats y) {
  __shared__ Bin<typename Pooling::Axis> bins[kTileBins];
  __shared__ Staged staged;
  ForEachTile(job, [&](const Tile& tile) {
    if (tile.usable) {
      PrepareBins(job, tile, sampler, bins);
      const TileStrides strides(job, tile);
      const int packs = CeilDiv(tile.channels, N);
      for (int item : BlockItems(packs * tile.bins)) {
        const int bin = N > 1 ? item / packs : item % tile.bins;
        const int channel = N > 1 ? item % packs * N : item / tile.bins;
        const T* plane = static_cast<const T*>(tile.level.data) + strides.Plane(channel, bins[bin].group);
        const Pack<float, N> values = Pooling::template Of<N>(bins[bin], plane, strides);
        for (int lane = 0; lane < N; ++lane) staged[channel + lane][bin] = values[lane];
      }
      __syncthreads();
    }
    ForEachOutput(job, tile, [&](int channel, int bin, int64_t output) {
      y.Set(output, tile.usable ? staged[channel][bin] : NAN);
    });
  });
}

}  // namespace ortops::roi::cuda

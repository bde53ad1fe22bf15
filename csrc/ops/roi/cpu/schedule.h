// Cuts pooling into tasks, and decides for each whether packing its channels pays.
#pragma once

#include <vector>

#include "ops/roi/cpu/packing.h"
#include "ops/roi/cpu/placed_boxes.h"

namespace ortops::roi::ORTOPS_ISA {

// Output channel c of a bin in group (gi, gj) reads input channel (c * group_rows + gi) * group_columns + gj.
struct Grid {
  int rows, columns;
  int group_rows, group_columns;
  int64_t channels;
  int64_t classes;  // Equal runs of output channels, each with a geometry of its own.

  int64_t bins() const { return int64_t{rows} * columns; }
  int64_t groups() const { return int64_t{group_rows} * group_columns; }
};

template <class Op>
Grid GridOf(const Op& op, int64_t channels, int64_t group_rows = 1, int64_t group_columns = 1,
            int64_t classes = 1) {
  return {static_cast<int>(op.pooled_height),
          static_cast<int>(op.pooled_width),
          static_cast<int>(group_rows),
          static_cast<int>(group_columns),
          channels,
          classes};
}

// Consecutive boxes that read one map.
struct Batch {
  int64_t begin, end;
  Planes map;  // All of its channels.
  bool first_of_map;
  double reads = 0;  // Estimates, per channel and group: cells that are read,
  double tiles = 0;  // and tiles that the boxes cover, overlaps counted again.

  // `height` and `width` are the box's, in cells. A bin reads at most `most_taps` cells along an axis.
  void Estimate(const Grid& grid, float height, float width, float most_taps) {
    height = Clamp(height, 0, map.height);
    width = Clamp(width, 0, map.width);
    const float per_bin =
        Lesser(height / grid.rows + 1.5f, most_taps) * Lesser(width / grid.columns + 1.5f, most_taps);
    reads += (per_bin + kBinOverhead) * grid.bins() / grid.groups();
    tiles += (height / grid.group_rows + 1.5f) * (width / grid.group_columns / kLanes + 1);
  }

  static constexpr float kBinOverhead = 4;
};

struct Task {
  const Batch* batch;
  int64_t begin, end;  // Boxes.
  int64_t channel;
  int channels;
  Span group_rows;
  int vectors;    // Per packed cell, or 0 to read the planes in place.
  bool pack_all;  // Otherwise tiles are packed as boxes reach them.
  bool pair_rows;
};

class Schedule {
 public:
  // A scatter's tasks must own their planes, so there the boxes of a batch stay together.
  Schedule(const Grid& grid, bool scatters, bool pairs_rows, int64_t scratch_budget)
      : grid_(grid), scatters_(scatters), pairs_rows_(pairs_rows), scratch_budget_(scratch_budget) {}

  void Add(const Batch& batch) {
    const int64_t per_class = grid_.channels / grid_.classes;
    // Enough rows of groups that a task fills most of a vector with each channel's bins.
    const int narrow_band = Greater<int64_t>(1, 16 * grid_.group_rows / grid_.bins());
    for (int64_t channel = 0; channel < grid_.channels;) {
      Task task = ChooseLayout(batch, per_class - channel % per_class);
      task.channel = channel;
      channel += task.channels;
      const bool brief = !task.vectors && Cycles(task) * grid_.groups() < 4 * kCyclesWorthATask;
      const int band = brief ? grid_.group_rows : narrow_band;
      for (int row = 0; row < grid_.group_rows; row += band) {
        task.group_rows = {row, Lesser(row + band, grid_.group_rows)};
        tasks.push_back(task);
        cycles += Cycles(task) * task.group_rows.size() * grid_.group_columns;
      }
    }
  }

  // Shares out the boxes of tasks that are too few to keep threads busy, if packing again costs little.
  void SplitLongTasks() {
    if (scatters_ || tasks.size() >= kEnoughTasks) return;
    std::vector<Task> pieces;
    for (const Task& task : tasks) {
      const double affordable = Cycles(task) / (8 * PackCycles(task) + kCyclesWorthATask / grid_.groups());
      const int64_t boxes = task.end - task.begin;
      const int64_t wanted = Lesser<int64_t>(CeilDiv(kEnoughTasks, tasks.size()), boxes);
      const int64_t count = Greater<int64_t>(1, static_cast<int64_t>(Lesser<double>(wanted, affordable)));
      for (int64_t index = 0; index < count; ++index) {
        pieces.push_back(task);
        pieces.back().begin = task.begin + boxes * index / count;
        pieces.back().end = task.begin + boxes * (index + 1) / count;
      }
    }
    tasks.swap(pieces);
  }

  static constexpr double kCyclesWorthATask = 20'000;

  std::vector<Task> tasks;
  double cycles = 0;

 private:
  static constexpr size_t kEnoughTasks = 16;
  static constexpr int kPlanarChannelsPerTask = 16;
  static constexpr int64_t kCacheBytes = 448 << 10;  // What a packed map may take of a core's L2.

  Task ChooseLayout(const Batch& batch, int64_t channels_left) const {
    const double coverage = batch.tiles / NhwcPacking::Tiles(batch.map.cells());
    const int64_t map_bytes = batch.map.cells() * kLanes * sizeof(float);
    const bool pair_rows = pairs_rows_ && coverage > 12 && 4 * map_bytes <= scratch_budget_;
    const int64_t vector_bytes = map_bytes * (pair_rows ? 2 : 1);
    const auto suits = [&](int vectors) {
      // A cell should fill a cache line even where the map outgrows the cache.
      return 4 * channels_left > 3 * vectors * kLanes &&
             (vectors * kLanes <= 16 || vectors * vector_bytes <= kCacheBytes);
    };
    const int vectors = suits(4) ? 4 : suits(2) ? 2 : 1;
    const int channels = Lesser<int64_t>(channels_left, vectors * kLanes);
    const Task packed{&batch, batch.begin, batch.end, 0, channels, {}, vectors, coverage > 1.2, pair_rows};
    Task planar = packed;
    planar.vectors = 0;
    if (vectors * vector_bytes <= scratch_budget_ && Cycles(packed) < Cycles(planar)) return packed;
    planar.channels = Lesser<int64_t>(channels_left, kPlanarChannelsPerTask);
    return planar;
  }

  // Rough costs for one group.
  static double PackCycles(const Task& task) {
    const double all = NhwcPacking::Tiles(task.batch->map.cells());
    return task.vectors * 5.0 * kLanes * all * task.batch->tiles / (all + task.batch->tiles + 1);
  }
  double Cycles(const Task& task) const {
    // Packed groups take turns, so each box is visited once for every group.
    const double visits = task.vectors && grid_.groups() > 1 ? 25.0 * (task.end - task.begin) : 0;
    return PackCycles(task) + visits +
           task.batch->reads * (task.vectors ? 1.0 + 0.6 * task.vectors : 0.5 + 0.7 * task.channels);
  }

  const Grid& grid_;
  bool scatters_, pairs_rows_;
  int64_t scratch_budget_;
};

}  // namespace ortops::roi::ORTOPS_ISA

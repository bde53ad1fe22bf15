// The walk over maps, channels, groups of bins and boxes that every CPU pooling kernel takes.
//
// A Pooler says what happens in a bin. It has:
//   Entry, TableSize(box, map), FillTable(box, map, table)   geometry, computed once for all channels
//   Scale(box), MostTaps()                                   for estimates of the work
//   Extent(table, class, bins)                               the cells that some bins touch
//   Pool(cells, table, class, bins, values)                  the work, on values laid out [bin][channel]
//   kScatters                                                whether values go into the map, not out of it
#pragma once

#include <optional>
#include <type_traits>

#include "core/context.h"
#include "cpu/parallel.h"
#include "ops/roi/schedule.h"

namespace ortops::ORTOPS_ISA {

// `Element` is that of the tensor shaped [R, channels, rows, columns]. Integers travel in floats' bits.
template <class Pooler, class Element>
class Walk {
 public:
  Walk(Context& context, const Pooler& pooler, const Grid& grid, const std::vector<PlacedBox>& boxes,
       const Tensor* levels, Element* pooled)
      : context_(context),
        pooler_(pooler),
        grid_(grid),
        boxes_(boxes),
        levels_(levels),
        pooled_(pooled),
        row_bins_(FirstBins(grid.rows, grid.group_rows)),
        column_bins_(FirstBins(grid.columns, grid.group_columns)),
        budget_(Greater<int64_t>(levels[0].size() * sizeof(float) / 2, 2 << 20)) {}

  void Run() {
    if (grid_.channels == 0) return;
    for (int64_t next = 0; next < static_cast<int64_t>(boxes_.size());) next = RunRound(next);
  }

 private:
  using Entry = typename Pooler::Entry;

  // The first bin of each group, and then the number of bins.
  static std::vector<int> FirstBins(int bins, int groups) {
    std::vector<int> first(groups + 1, bins);
    for (int bin = 0, group = 0; bin < bins; ++bin) {
      while (group <= GroupOf(bin, bins, groups)) first[group++] = bin;
    }
    return first;
  }

  Planes MapOf(const PlacedBox& box) const {
    const Tensor& level = levels_[box.level];
    const int64_t cells = level.shape[2] * level.shape[3];
    return {level.as<float>() + box.image * level.shape[1] * cells, cells, 0,
            static_cast<int>(level.shape[2]), static_cast<int>(level.shape[3])};
  }

  // Takes as many boxes as the scratch budget has room for, and returns the first one left.
  int64_t RunRound(int64_t begin) {
    const int64_t staged =
        grid_.groups() == 1 ? 0 : 16 * Lesser<int64_t>(grid_.channels, 4 * kLanes) * sizeof(float);
    std::vector<Batch> batches;
    starts_.assign(1, 0);
    int64_t end = begin;
    for (int64_t bytes = 0; end < static_cast<int64_t>(boxes_.size()) && bytes < budget_; ++end) {
      const PlacedBox& box = boxes_[end];
      const bool first_of_map = end == 0 || !box.SharesMapWith(boxes_[end - 1]);
      if (first_of_map || batches.empty()) batches.push_back({end, end, MapOf(box), first_of_map});
      Batch& batch = batches.back();
      const float scale = pooler_.Scale(box);
      batch.end = end + 1;
      batch.Estimate(grid_, (box.box.y.last - box.box.y.first) * scale,
                     (box.box.x.last - box.box.x.first) * scale, pooler_.MostTaps());
      const int64_t entries = pooler_.TableSize(box, batch.map);
      starts_.push_back(starts_.back() + entries);
      bytes += entries * sizeof(Entry) + staged;
    }

    const Scratch<Entry> tables(context_, starts_.back());
    tables_ = tables.data();
    round_begin_ = begin;
    const int64_t boxes_per_task = 1 + (end - begin) * kEntriesPerTask / starts_.back();
    ParallelRanges(context_, end - begin, boxes_per_task, [&](int64_t first, int64_t last) {
      for (int64_t index = begin + first; index < begin + last; ++index) {
        pooler_.FillTable(boxes_[index], MapOf(boxes_[index]), Table(index));
      }
    });

    Schedule schedule(grid_, Pooler::kScatters, budget_);
    for (const Batch& batch : batches) schedule.Add(batch);
    schedule.SplitLongTasks();
    const int64_t count = schedule.tasks.size();
    const double share = Schedule::kCyclesWorthATask / (schedule.cycles + 1);
    ParallelRanges(context_, count, 1 + static_cast<int64_t>(count * Lesser(share, 1.0)),
                   [&](int64_t first, int64_t last) {
                     for (int64_t index = first; index < last; ++index) RunTask(schedule.tasks[index]);
                   });
    return end;
  }

  Entry* Table(int64_t box) const { return tables_ + starts_[box - round_begin_]; }

  Span BinRows(Span group_rows) const { return {row_bins_[group_rows.begin], row_bins_[group_rows.end]}; }

  void RunTask(const Task& task) const {
    // With several groups, a box's values wait until the last group is done.
    const int64_t staged_boxes = grid_.groups() == 1 ? 1 : task.end - task.begin;
    const int64_t width = task.vectors ? task.vectors * kLanes : 4;
    const int64_t tiles = task.vectors ? Packing::Tiles(task.batch->map.cells()) : 0;
    const int64_t packed = tiles * kLanes * width;
    const int64_t staged = staged_boxes * BinRows(task.group_rows).size() * grid_.columns * width;
    const Scratch<float> scratch(context_, packed + staged + CeilDiv<int64_t>(tiles, sizeof(float)));
    const Buffers buffers{scratch.data(), scratch.data() + packed,
                          reinterpret_cast<uint8_t*>(scratch.data() + packed + staged)};
    if (task.vectors == 4) return RunBlock<PackedCells<4>>(task, task.channel, task.channels, buffers);
    if (task.vectors == 2) return RunBlock<PackedCells<2>>(task, task.channel, task.channels, buffers);
    if (task.vectors == 1) return RunBlock<PackedCells<1>>(task, task.channel, task.channels, buffers);
    int64_t channel = task.channel;
    const int64_t end = channel + task.channels;
    for (; channel + 4 <= end; channel += 4) RunBlock<PlanarCells<4>>(task, channel, 4, buffers);
    if (end - channel == 3) RunBlock<PlanarCells<3>>(task, channel, 3, buffers);
    if (end - channel == 2) RunBlock<PlanarCells<2>>(task, channel, 2, buffers);
    if (end - channel == 1) RunBlock<PlanarCells<1>>(task, channel, 1, buffers);
  }

  struct Buffers {
    float* packed;
    float* staged;
    uint8_t* ready;
  };

  template <class Block>
  HWY_NOINLINE void RunBlock(const Task& task, int64_t channel, int channels, const Buffers& buffers) const {
    const Planes& map = task.batch->map;
    const Span bin_rows = BinRows(task.group_rows);
    const int64_t bins = int64_t{bin_rows.size()} * grid_.columns;
    const int64_t box_stride = grid_.groups() == 1 ? 0 : bins * Block::kChannels;
    const int64_t of_class = channel / (grid_.channels / grid_.classes);
    const int64_t first_group = int64_t{task.group_rows.begin} * grid_.group_columns;
    const int64_t last_group = int64_t{task.group_rows.end} * grid_.group_columns - 1;
    const auto pooled_of = [&](int64_t box) {
      return pooled_ +
             ((boxes_[box].row * grid_.channels + channel) * grid_.rows + bin_rows.begin) * grid_.columns;
    };

    for (int64_t group = first_group; group <= last_group; ++group) {
      const int gi = static_cast<int>(group) / grid_.group_columns,
                gj = static_cast<int>(group) % grid_.group_columns;
      const Rectangle group_bins{BinRows({gi, gi + 1}), {column_bins_[gj], column_bins_[gj + 1]}};
      const int64_t first_value =
          int64_t{group_bins.rows.begin - bin_rows.begin} * grid_.columns * Block::kChannels;
      const Planes planes{map.first + (channel * grid_.groups() + group) * map.stride,
                          grid_.groups() * map.stride, channels, map.height, map.width};
      const bool blank = Pooler::kScatters && task.batch->first_of_map;
      if (blank && !(Block::kPacked && task.pack_all)) {
        for (int index = 0; index < channels; ++index)
          std::fill_n(planes.first + index * planes.stride, map.stride, 0.0f);
      }
      std::optional<Packing> packing;
      if constexpr (Block::kPacked) {
        packing.emplace(planes, Block::kChannels, buffers.packed, buffers.ready, blank);
        if (task.pack_all) packing->PackAll();
      }
      const Block cells{Block::kPacked ? buffers.packed : planes.first, map.width, planes.stride};

      for (int64_t box = task.begin; box < task.end; ++box) {
        float* values = buffers.staged + (box - task.begin) * box_stride;
        if constexpr (Pooler::kScatters) {
          if (group == first_group) Stage<Block>(pooled_of(box), values, bins, channels);
        }
        if (Block::kPacked && !task.pack_all) packing->Pack(pooler_.Extent(Table(box), of_class, group_bins));
        pooler_.Pool(cells, Table(box), of_class, group_bins, values + first_value);
        if constexpr (!Pooler::kScatters) {
          if (group == last_group) Deliver<Block>(values, pooled_of(box), bins, channels);
        }
      }
      if (Pooler::kScatters && Block::kPacked) packing->Unpack();
    }
  }

  template <class Block>
  void Stage(const float* pooled, float* values, int64_t bins, int channels) const {
    if (channels < Block::kChannels) std::fill_n(values, bins * Block::kChannels, 0.0f);
    TransposeMatrix(pooled, grid_.bins(), values, Block::kChannels, channels, bins);
  }

  template <class Block>
  void Deliver(const float* values, Element* pooled, int64_t bins, int channels) const {
    if constexpr (Block::kPacked && std::is_same_v<Element, float>) {
      TransposeMatrix(values, Block::kChannels, pooled, grid_.bins(), bins, channels);
    } else {
      using Bits = std::conditional_t<std::is_integral_v<Element>, int32_t, float>;
      for (int index = 0; index < channels; ++index, pooled += grid_.bins()) {
        for (int64_t bin = 0; bin < bins; ++bin)
          pooled[bin] = hwy::BitCastScalar<Bits>(values[bin * Block::kChannels + index]);
      }
    }
  }

  static constexpr int64_t kEntriesPerTask = 8192;

  Context& context_;
  const Pooler& pooler_;
  const Grid grid_;
  const std::vector<PlacedBox>& boxes_;
  const Tensor* levels_;
  Element* pooled_;
  const std::vector<int> row_bins_, column_bins_;
  const int64_t budget_;

  Entry* tables_ = nullptr;
  std::vector<int64_t> starts_;
  int64_t round_begin_ = 0;
};

}  // namespace ortops::ORTOPS_ISA

// The walk over maps, channels, groups of bins and boxes that every CPU pooling kernel takes.
//
// A Pooler says what happens in a bin. It has:
//   Entry, TableSize(box, map), FillTable(box, map, table)   geometry, computed once for all channels
//   Scale(box), MostTaps()                                   for estimates of the work
//   Extent(table, class, bins)                               the cells that some bins touch
//   Prefetch(table, class, bins)                             of the geometry that those bins need
//   Pool(cells, table, class, bins, values)                  the work
//   kScatters                                                whether values go into the map, not out of it
//   kPairsRows, PairRows(cells)                              whether and how it derives a second map
#pragma once

#include <type_traits>

#include "core/context.h"
#include "cpu/parallel.h"
#include "ops/roi/cpu/schedule.h"

namespace ortops::roi::ORTOPS_ISA {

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
        row_planes_(PlaneOffsets(grid.rows, grid.group_rows, grid.group_columns)),
        column_planes_(PlaneOffsets(grid.columns, grid.group_columns, 1)),
        budget_(Greater<int64_t>(levels[0].size() * sizeof(float) / 2, 2 << 20)),
        outgrows_cache_(boxes.size() * grid.channels * grid.bins() > 4 << 20) {}

  void Run() {
    if (grid_.channels == 0) return;
    for (int64_t next = 0; next < static_cast<int64_t>(boxes_.size());) next = RunRound(next);
  }

 private:
  using Entry = typename Pooler::Entry;
  static constexpr bool kHoldsFloats = std::is_same_v<Element, float>;

  // The first bin of each group, and then the number of bins.
  static std::vector<int> FirstBins(int bins, int groups) {
    std::vector<int> first(groups + 1, bins);
    for (int bin = 0, group = 0; bin < bins; ++bin) {
      while (group <= GroupOf(bin, bins, groups)) first[group++] = bin;
    }
    return first;
  }

  static std::vector<int> PlaneOffsets(int bins, int groups, int planes_per_group) {
    std::vector<int> offsets(bins);
    for (int bin = 0; bin < bins; ++bin) offsets[bin] = GroupOf(bin, bins, groups) * planes_per_group;
    return offsets;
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

    Schedule schedule(grid_, Pooler::kScatters, Pooler::kPairsRows, budget_);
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
    if (task.vectors == 4) return RunPacked<PackedCells<4>>(task);
    if (task.vectors == 2) return RunPacked<PackedCells<2>>(task);
    if (task.vectors == 1) return RunPacked<PackedCells<1>>(task);
    const Scratch<float> values(context_, kHoldsFloats ? 0 : BinsOf(task) * kMostPlanes);
    for (int done = 0; done < task.channels; done += kMostPlanes) {
      RunPlanes<kMostPlanes>(task, task.channel + done, task.channels - done, values.data());
    }
  }

  // Up to kCount channels share each visit to a bin.
  template <int kCount>
  void RunPlanes(const Task& task, int64_t channel, int count, float* values) const {
    if constexpr (kCount > 1) {
      if (count < kCount) return RunPlanes<kCount - 1>(task, channel, count, values);
    }
    RunPlanar<PlanarCells<kCount>>(task, channel, values);
  }

  template <class Block>
  HWY_NOINLINE void RunPlanar(const Task& task, int64_t channel, float* values) const {
    const Planes planes = PlanesOf(task, channel, Block::kChannels, 0);
    const Block cells{{},
                      planes.first,
                      planes.width,
                      planes.cells(),
                      planes.stride,
                      row_planes_.data(),
                      column_planes_.data()};
    const Rectangle bins{BinRows(task.group_rows), {0, grid_.columns}};
    const int64_t of_class = ClassOf(task);
    if (StartsBlank(task)) {
      const int64_t row_cells = grid_.group_columns * planes.cells();
      for (int index = 0; index < planes.count; ++index) {
        std::fill_n(planes.first + index * planes.stride + task.group_rows.begin * row_cells,
                    task.group_rows.size() * row_cells, 0.0f);
      }
    }
    for (int64_t box = task.begin; box < task.end; ++box) {
      Element* pooled = PooledOf(task, box, channel);
      if constexpr (kHoldsFloats) {
        pooler_.Pool(cells, Table(box), of_class, bins, BinValues<Block>{pooled, nullptr, grid_.bins()});
      } else {
        pooler_.Pool(cells, Table(box), of_class, bins, BinValues<Block>{values, nullptr, BinsOf(task)});
        DeliverIntegers(values, 1, BinsOf(task), pooled, BinsOf(task), planes.count);
      }
    }
  }

  template <class Block>
  HWY_NOINLINE void RunPacked(const Task& task) const {
    const int64_t bins = BinsOf(task), of_class = ClassOf(task), map_cells = task.batch->map.cells();
    // With several groups, a box's values wait until the last group is done.
    const bool grouped = grid_.groups() > 1;
    const int64_t box_stride = bins * Block::kChannels;
    const Scratch<float> packed(context_, map_cells * Block::kChannels * (task.pair_rows ? 2 : 1));
    const Scratch<float> staged(context_, box_stride * (grouped ? task.end - task.begin : 1));
    const Scratch<uint8_t> ready(context_, NhwcPacking::Tiles(map_cells));
    const Block cells{{}, packed.data(), task.batch->map.width, task.pair_rows ? task.batch->map.height : 0};
    const int first_group = task.group_rows.begin * grid_.group_columns;
    const int last_group = task.group_rows.end * grid_.group_columns - 1;

    for (int group = first_group; group <= last_group; ++group) {
      const int gi = group / grid_.group_columns, gj = group % grid_.group_columns;
      const Rectangle group_bins{BinRows({gi, gi + 1}), {column_bins_[gj], column_bins_[gj + 1]}};
      const int64_t first_value =
          int64_t{BinRows({task.group_rows.begin, gi}).size()} * grid_.columns * Block::kChannels;
      const Planes planes = PlanesOf(task, task.channel, task.channels, group);
      if (StartsBlank(task) && !task.pack_all) {
        for (int index = 0; index < planes.count; ++index)
          std::fill_n(planes.first + index * planes.stride, map_cells, 0.0f);
      }
      NhwcPacking packing(planes, Block::kChannels, packed.data(), ready.data(), StartsBlank(task));
      if (task.pack_all) packing.PackAll();
      if constexpr (Pooler::kPairsRows) {
        if (task.pair_rows) Pooler::PairRows(cells);
      }

      for (int64_t box = task.begin; box < task.end; ++box) {
        float* values = staged.data() + (grouped ? (box - task.begin) * box_stride : 0);
        const void* upcoming = grouped ? static_cast<void*>(values + first_value + 4 * box_stride)
                                       : PooledOf(task, Lesser(box + 1, task.end - 1), task.channel);
        if (grouped && box + 8 < task.end) {
          __builtin_prefetch(Table(box + 8));
          pooler_.Prefetch(Table(box + 4), of_class, group_bins);
        }
        if (grouped && outgrows_cache_) PrefetchPooled(task, box, group - first_group);
        if constexpr (Pooler::kScatters) {
          if (group == first_group)
            Stage<Block>(PooledOf(task, box, task.channel), values, bins, task.channels);
        }
        if (!task.pack_all) packing.Pack(pooler_.Extent(Table(box), of_class, group_bins));
        pooler_.Pool(cells, Table(box), of_class, group_bins,
                     BinValues<Block>{values + first_value, static_cast<const float*>(upcoming)});
        if constexpr (!Pooler::kScatters) {
          if (group == last_group)
            Deliver<Block>(values, PooledOf(task, box, task.channel), bins, task.channels);
        }
      }
      if (Pooler::kScatters) packing.Unpack();
    }
  }

  int64_t BinsOf(const Task& task) const { return int64_t{BinRows(task.group_rows).size()} * grid_.columns; }
  int64_t ClassOf(const Task& task) const { return task.channel / (grid_.channels / grid_.classes); }
  static bool StartsBlank(const Task& task) { return Pooler::kScatters && task.batch->first_of_map; }

  Planes PlanesOf(const Task& task, int64_t channel, int count, int group) const {
    const Planes& map = task.batch->map;
    return {map.first + (channel * grid_.groups() + group) * map.stride, grid_.groups() * map.stride, count,
            map.height, map.width};
  }

  Element* PooledOf(const Task& task, int64_t box, int64_t channel) const {
    const int64_t plane = boxes_[box].row * grid_.channels + channel;
    return pooled_ + (plane * grid_.rows + row_bins_[task.group_rows.begin]) * grid_.columns;
  }

  // A task's bins are a short stretch in each channel, which the processor cannot foresee. Each group in turn
  // asks for a few channels: those that this task will write, or that the next will read.
  HWY_INLINE void PrefetchPooled(const Task& task, int64_t box, int turn) const {
    const int64_t bins = BinsOf(task), turns = task.group_rows.size() * grid_.group_columns;
    for (int64_t channel = turn; channel < task.channels; channel += turns) {
      const Element* pooled = PooledOf(task, box, task.channel + channel) + (Pooler::kScatters ? bins : 0);
      __builtin_prefetch(pooled, 0, 2);
      __builtin_prefetch(pooled + bins - 1, 0, 2);
    }
  }

  template <class Block>
  void Stage(const float* pooled, float* values, int64_t bins, int channels) const {
    if (channels < Block::kChannels) std::fill_n(values, bins * Block::kChannels, 0.0f);
    TransposeMatrix(pooled, grid_.bins(), values, Block::kChannels, channels, bins);
  }

  template <class Block>
  void Deliver(const float* values, Element* pooled, int64_t bins, int channels) const {
    if constexpr (kHoldsFloats) {
      TransposeMatrix(values, Block::kChannels, pooled, grid_.bins(), bins, channels);
    } else {
      DeliverIntegers(values, Block::kChannels, 1, pooled, bins, channels);
    }
  }

  HWY_INLINE void DeliverIntegers(const float* values, int64_t bin_stride, int64_t channel_stride,
                                  Element* pooled, int64_t bins, int channels) const {
    for (int channel = 0; channel < channels; ++channel, values += channel_stride, pooled += grid_.bins()) {
      for (int64_t bin = 0; bin < bins; ++bin)
        pooled[bin] = hwy::BitCastScalar<int32_t>(values[bin * bin_stride]);
    }
  }

  static constexpr int kMostPlanes = 8;
  static constexpr int64_t kEntriesPerTask = 8192;

  Context& context_;
  const Pooler& pooler_;
  const Grid grid_;
  const std::vector<PlacedBox>& boxes_;
  const Tensor* levels_;
  Element* pooled_;
  const std::vector<int> row_bins_, column_bins_, row_planes_, column_planes_;
  const int64_t budget_;
  const bool outgrows_cache_;

  Entry* tables_ = nullptr;
  std::vector<int64_t> starts_;
  int64_t round_begin_ = 0;
};

}  // namespace ortops::roi::ORTOPS_ISA

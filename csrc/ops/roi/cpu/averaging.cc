#include "ops/roi/cpu/averaging.h"

#include "ops/roi/cpu/walk.h"

namespace ortops::roi::ORTOPS_ISA {
namespace {

// A box's table: the room for a list of rows and of columns, the lists of rows, those of columns, one spare
// entry. There is a list for each row and column of bins or, with offsets, for each bin of each class.
class TapTables {
 public:
  using Entry = Tap;
  static constexpr bool kPairsRows = false;

  TapTables(const Taps& taps, const Grid& grid)
      : taps_(taps),
        grid_(grid),
        per_bin_(std::visit([](const auto& held) { return held.per_bin(); }, taps)),
        row_lists_(per_bin_ ? grid.classes * grid.bins() : grid.rows),
        column_lists_(per_bin_ ? grid.classes * grid.bins() : grid.columns) {}

  float Scale(const PlacedBox& box) const {
    return std::visit([&](const auto& taps) { return taps.Scale(box); }, taps_);
  }
  float MostTaps() const {
    return std::visit([](const auto& taps) { return taps.MostTaps(); }, taps_);
  }
  int64_t TableSize(const PlacedBox& box, const Planes& map) const {
    return 3 + row_lists_ * Room(box, Down(box, map)) + column_lists_ * Room(box, Across(box, map));
  }

  void FillTable(const PlacedBox& box, const Planes& map, Tap* table) const {
    table[0].cell = Room(box, Down(box, map));
    table[1].cell = Room(box, Across(box, map));
    std::visit(
        [&](const auto& taps) {
          taps.Fill(box, Down(box, map), {RowList(table, 0), table[0].cell});
          taps.Fill(box, Across(box, map), {ColumnList(table, 0), table[1].cell});
        },
        taps_);
  }

  Rectangle Extent(Tap* table, int64_t of_class, const Rectangle& bins) const {
    Rectangle extent{{INT32_MAX, 0}, {INT32_MAX, 0}};
    const auto widen = [](Span& span, const Tap* list) {
      if (list->cell) span = {Lesser(span.begin, list[1].cell), Greater(span.end, list[list->cell].cell + 1)};
    };
    ForEachBin(table, of_class, bins, [&](const Tap* rows, const Tap* columns, int, int, int) {
      widen(extent.rows, rows);
      widen(extent.columns, columns);
    });
    return extent;
  }

  HWY_INLINE void Prefetch(Tap* table, int64_t of_class, const Rectangle& bins) const {
    ForEachBin(table, of_class, bins, [](const Tap* rows, const Tap* columns, int, int, int) {
      __builtin_prefetch(rows);
      __builtin_prefetch(columns);
    });
  }

 protected:
  // Calls visit(rows, columns, i, j, bin), counting `bin` from the start of the rectangle's first row.
  template <class Visit>
  HWY_INLINE void ForEachBin(Tap* table, int64_t of_class, const Rectangle bins, const Visit& visit) const {
    const int width = grid_.columns, row_step = per_bin_ ? table[0].cell : 0, column_step = table[1].cell;
    for (int i = bins.rows.begin; i < bins.rows.end; ++i) {
      const int64_t own = (of_class * grid_.rows + i) * width + bins.columns.begin;
      const Tap* rows = RowList(table, per_bin_ ? own : i);
      const Tap* columns = ColumnList(table, per_bin_ ? own : bins.columns.begin);
      for (int j = bins.columns.begin; j < bins.columns.end; ++j, rows += row_step, columns += column_step) {
        visit(rows, columns, i, j, (i - bins.rows.begin) * width + j);
      }
    }
  }

  // Calls visit(taps, count) with constant counts, so that a run's places and weights stay in registers.
  template <class Visit>
  static HWY_INLINE void ForColumnRuns(const Tap* columns, const Visit& visit) {
    int count = columns++->cell;
    for (; count > 4; count -= 4, columns += 4) visit(columns, std::integral_constant<int, 4>());
    if (count > 2) {
      count == 4 ? visit(columns, std::integral_constant<int, 4>())
                 : visit(columns, std::integral_constant<int, 3>());
    } else if (count > 0) {
      count == 2 ? visit(columns, std::integral_constant<int, 2>())
                 : visit(columns, std::integral_constant<int, 1>());
    }
  }

 private:
  Axis Down(const PlacedBox& box, const Planes& map) const {
    return {box.box.y, grid_.rows, map.height, true};
  }
  Axis Across(const PlacedBox& box, const Planes& map) const {
    return {box.box.x, grid_.columns, map.width, false};
  }
  int Room(const PlacedBox& box, const Axis& axis) const {
    return 1 + std::visit([&](const auto& taps) { return taps.Capacity(box, axis); }, taps_);
  }
  static Tap* RowList(Tap* table, int64_t index) { return table + 2 + index * table[0].cell; }
  Tap* ColumnList(Tap* table, int64_t index) const {
    return RowList(table, row_lists_) + index * table[1].cell;
  }

  const Taps& taps_;
  const Grid grid_;
  const bool per_bin_;
  const int64_t row_lists_, column_lists_;
};

class Gatherer : public TapTables {
 public:
  using TapTables::TapTables;
  static constexpr bool kScatters = false;

  template <class Block>
  HWY_FLATTEN void Pool(const Block block, Tap* table, int64_t of_class, const Rectangle& bins,
                        const BinValues<Block> values) const {
    const typename Block::Tag d;
    ForEachBin(table, of_class, bins, [&](const Tap* rows, const Tap* all_columns, int i, int j, int bin) {
      const Block cells = block.ForBin(i, j);
      typename Block::Vector sum[Block::kVectors];
      Unrolled<Block::kVectors>([&](int v) { sum[v] = hn::Zero(d); });
      ForColumnRuns(all_columns, [&](const Tap* columns, auto count) {
        for (const Tap *row = rows + 1, *end = row + rows->cell; row != end; ++row) {
          Unrolled<Block::kVectors>([&](int v) {
            const auto read = [&](int c) { return cells.Load(cells.At(row->cell, columns[c].cell), v); };
            auto line = hn::Mul(read(0), hn::Set(d, columns[0].weight));
            Unrolled<count - 1>(
                [&](int c) { line = hn::MulAdd(read(c + 1), hn::Set(d, columns[c + 1].weight), line); });
            sum[v] = hn::MulAdd(line, hn::Set(d, row->weight), sum[v]);
          });
        }
      });
      Unrolled<Block::kVectors>([&](int v) { values.Store(bin, v, sum[v]); });
    });
  }
};

class Scatterer : public TapTables {
 public:
  using TapTables::TapTables;
  static constexpr bool kScatters = true;

  template <class Block>
  HWY_FLATTEN void Pool(const Block block, Tap* table, int64_t of_class, const Rectangle& bins,
                        const BinValues<Block> values) const {
    const typename Block::Tag d;
    ForEachBin(table, of_class, bins, [&](const Tap* rows, const Tap* all_columns, int i, int j, int bin) {
      const Block cells = block.ForBin(i, j);
      typename Block::Vector dy[Block::kVectors];
      Unrolled<Block::kVectors>([&](int v) { dy[v] = values.Load(bin, v); });
      ForColumnRuns(all_columns, [&](const Tap* run, auto count) {
        Tap columns[count];  // A copy, which the stores below cannot alias.
        Unrolled<count>([&](int c) { columns[c] = run[c]; });
        for (const Tap *next = rows + 1, *end = next + rows->cell; next != end; ++next) {
          const Tap row = *next;
          Unrolled<Block::kVectors>([&](int v) {
            const auto share = hn::Mul(dy[v], hn::Set(d, row.weight));
            Unrolled<count>([&](int c) {
              float* part = cells.Part(cells.At(row.cell, columns[c].cell), v);
              hn::StoreU(hn::MulAdd(share, hn::Set(d, columns[c].weight), hn::LoadU(d, part)), d, part);
            });
          });
        }
      });
    });
  }
};

// Pools one box, a block of channels at a time. There are at least as many channels as one block has.
template <class Block>
void PoolNhwc(const Gatherer& gatherer, const Grid& grid, const Planes& map, Tap* table, float* values,
              float* y, bool to_planes) {
  const int64_t bins = grid.bins(), channels = grid.channels;
  for (int64_t next = 0; next < channels; next += Block::kChannels) {
    const int64_t first =
        Lesser(next, channels - Block::kChannels);  // The last block overlaps the one before.
    gatherer.Pool(Block{{}, map.first + first, map.width, channels}, table, 0,
                  {{0, grid.rows}, {0, grid.columns}}, BinValues<Block>{values, y + first * bins});
    if (to_planes) {
      TransposeMatrix(values, Block::kChannels, y + first * bins, bins, bins, Block::kChannels);
      continue;
    }
    for (int64_t bin = 0; bin < bins; ++bin) {
      std::copy_n(values + bin * Block::kChannels, Block::kChannels, y + bin * channels + first);
    }
  }
}

}  // namespace

void AverageNhwc(const Taps& taps, const Grid& grid, const PlacedBoxes& boxes, const Tensor* levels, float* y,
                 bool to_planes, Context& context) {
  constexpr float kRowsPerBand = 8;
  using Wide = NhwcCells<Floats, 8>;
  using Narrow = NhwcCells<Floats, 1>;
  using Single = NhwcCells<hn::CappedTag<float, 1>, 1>;
  const int64_t channels = grid.channels, box_size = channels * grid.bins();
  if (channels == 0) return;
  const auto pool = channels >= Wide::kChannels ? PoolNhwc<Wide>
                    : channels >= kLanes        ? PoolNhwc<Narrow>
                                                : PoolNhwc<Single>;
  const Gatherer gatherer(taps, grid);
  // Boxes that follow each other then overlap, and find their cells in the cache.
  std::vector<PlacedBox> ordered = boxes.finite;
  const auto place = [&](const PlacedBox& box) {
    const float band = std::floor(box.box.y.first * gatherer.Scale(box) / kRowsPerBand);
    return std::make_tuple(box.image, box.level, band, box.box.x.first);
  };
  std::sort(ordered.begin(), ordered.end(),
            [&](const auto& a, const auto& b) { return place(a) < place(b); });
  ParallelRanges(context, ordered.size(), 1 + (1 << 16) / box_size, [&](int64_t begin, int64_t end) {
    const Scratch<float> values(context, grid.bins() * Lesser<int64_t>(channels, Wide::kChannels));
    for (int64_t index = begin; index < end; ++index) {
      const PlacedBox& box = ordered[index];
      const Tensor& level = levels[box.level];
      const Planes map{level.as<float>() + box.image * level.shape.Product(1, 4), 1, 0,
                       static_cast<int>(level.shape[1]), static_cast<int>(level.shape[2])};
      const Scratch<Tap> table(context, gatherer.TableSize(box, map));
      gatherer.FillTable(box, map, table.data());
      pool(gatherer, grid, map, table.data(), values.data(), y + box.row * box_size, to_planes);
    }
  });
}

void Average(const Taps& taps, const Grid& grid, const PlacedBoxes& boxes, const Tensor* levels, float* y,
             Context& context) {
  const Gatherer gatherer(taps, grid);
  Walk(context, gatherer, grid, boxes.finite, levels, y).Run();
}

void Spread(const Taps& taps, const Grid& grid, const PlacedBoxes& boxes, const Tensor& dy, const Tensor& dx,
            Context& context) {
  if (dx.size() == 0) return;
  // The walk clears the planes that it visits: the pooled channels of images that have boxes.
  const int64_t cells = dx.shape[2] * dx.shape[3], channels = dx.shape[1];
  auto box = boxes.finite.begin();
  for (int64_t image = 0; image < dx.shape[0]; ++image) {
    while (box != boxes.finite.end() && box->image < image) ++box;
    const int64_t visited =
        box != boxes.finite.end() && box->image == image ? grid.channels * grid.groups() : 0;
    std::fill_n(dx.as<float>() + (image * channels + visited) * cells, (channels - visited) * cells, 0.0f);
  }
  const Scatterer scatterer(taps, grid);
  Walk(context, scatterer, grid, boxes.finite, &dx, dy.as<float>()).Run();
}

}  // namespace ortops::roi::ORTOPS_ISA

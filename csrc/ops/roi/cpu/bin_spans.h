// What RoiPool and its gradient share: bins of whole cells, and the search for where each has its maximum.
#pragma once

#include "cpu/vector_math.h"
#include "ops/roi/cpu/walk.h"

namespace ortops::roi::ORTOPS_ISA {

// A box's table is the rows of each row of bins, then the columns of each column of bins.
class BinSpans {
 public:
  using Entry = Span;
  static constexpr bool kScatters = false, kPairsRows = false;

  template <class Op>
  explicit BinSpans(const Op& op)
      : rows_(op.pooled_height), columns_(op.pooled_width), scale_(op.spatial_scale) {}

  float Scale(const PlacedBox&) const { return scale_; }
  float MostTaps() const { return FLT_MAX; }
  int64_t TableSize(const PlacedBox&, const Planes&) const { return rows_ + columns_; }

  void FillTable(const PlacedBox& placed, const Planes& map, Span* table) const {
    const CellBins down = MaxPoolBins(placed.box.y, scale_, rows_, map.height);
    const CellBins across = MaxPoolBins(placed.box.x, scale_, columns_, map.width);
    for (int i = 0; i < rows_; ++i) table[i] = down[i];
    for (int j = 0; j < columns_; ++j) table[rows_ + j] = across[j];
  }

  Rectangle Extent(const Span* table, int64_t, const Rectangle&) const {
    return {{table[0].begin, table[rows_ - 1].end}, {table[rows_].begin, table[rows_ + columns_ - 1].end}};
  }

  void Prefetch(const Span*, int64_t, const Rectangle&) const {}

 protected:
  int rows_, columns_;
  float scale_;
};

class ArgmaxPooler : public BinSpans {
 public:
  using BinSpans::BinSpans;

  template <class Block>
  void Pool(const Block cells, const Span* table, int64_t, const Rectangle&,
            const BinValues<Block> values) const {
    for (int i = 0; i < rows_; ++i) {
      for (int j = 0; j < columns_; ++j)
        PoolBin(cells, {table[i], table[rows_ + j]}, values, i * columns_ + j);
    }
  }

 private:
  template <class Block>
  static HWY_INLINE void PoolBin(const Block& cells, const Rectangle area, const BinValues<Block>& values,
                                 int bin) {
    const typename Block::Tag d;
    const auto bits = [d](int place) {
      return hn::BitCast(d, hn::Set(hn::RebindToSigned<decltype(d)>(), place));
    };
    typename Block::Vector best[Block::kVectors], where[Block::kVectors];
    Unrolled<Block::kVectors>([&](int v) { best[v] = hn::Set(d, -FLT_MAX), where[v] = bits(-1); });
    for (int row = area.rows.begin; row < area.rows.end; ++row) {
      for (int column = area.columns.begin; column < area.columns.end; ++column) {
        const auto place = bits(row * cells.width + column);
        Unrolled<Block::kVectors>([&](int v) {
          const auto value = cells.Load(cells.At(row, column), v);
          where[v] = hn::IfThenElse(hn::Gt(value, best[v]), place, where[v]);
          best[v] = AtLeast(best[v], value);
        });
      }
    }
    Unrolled<Block::kVectors>([&](int v) { values.Store(bin, v, where[v]); });
  }
};

template <class Pooler, class Op, class Element>
void PoolBoxes(const Op& op, const PlacedBoxes& boxes, Element* pooled, Context& context) {
  const Pooler pooler(op);
  Walk(context, pooler, GridOf(op, op.C), boxes.finite, &op.x, pooled).Run();
}

}  // namespace ortops::roi::ORTOPS_ISA

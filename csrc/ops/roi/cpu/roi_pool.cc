// RoiPool.
#include "ops/roi/cpu/bin_spans.h"

namespace ortops::roi::ORTOPS_ISA {
namespace {

class MaxPooler : public BinSpans {
 public:
  using BinSpans::BinSpans;
  static constexpr bool kPairsRows = true;

  // Below the map, writes the maximum of each row and the next. Bins then read half as many rows.
  template <class Block>
  static void PairRows(const Block& cells) {
    const Floats d;
    const int64_t row_stride = cells.width * Block::kColumnStride;
    float* pairs = cells.At(cells.first_pair, 0);
    for (int64_t index = 0; index < (cells.first_pair - 1) * row_stride; index += kLanes) {
      const FloatVector upper = AtLeast(hn::Set(d, -FLT_MAX), hn::Load(d, cells.data + index));
      hn::Store(AtLeast(upper, hn::Load(d, cells.data + index + row_stride)), d, pairs + index);
    }
  }

  template <class Block>
  void Pool(const Block cells, const Span* table, int64_t, const Rectangle&,
            const BinValues<Block> values) const {
    const Span* across = table + rows_;
    for (int i = 0; i < rows_; ++i) {
      const Span span = table[i];
      const bool paired = cells.first_pair && span.size() > 1;
      const int count = paired ? (span.size() + 1) / 2 : span.size(), bin = i * columns_;
      const Rows rows = paired ? Rows{cells.first_pair + span.begin, 2, cells.first_pair + span.end - 2}
                               : Rows{span.begin, 1, span.end - 1};
      // A fixed number of rows at a time leaves one short loop per bin, not two.
      const int first = (count - 1) % 4 + 1;
      if (first == 1) PoolRows<1, true>(cells, rows, across, values, bin);
      if (first == 2) PoolRows<2, true>(cells, rows, across, values, bin);
      if (first == 3) PoolRows<3, true>(cells, rows, across, values, bin);
      if (first == 4) PoolRows<4, true>(cells, rows, across, values, bin);
      for (int j = 0; first == 0 && j < columns_; ++j) {
        Unrolled<Block::kVectors>([&](int v) { values.Store(bin + j, v, hn::Zero(typename Block::Tag())); });
      }
      for (int done = first; done < count; done += 4) {
        PoolRows<4, false>(cells, {rows.first + done * rows.step, rows.step, rows.last}, across, values, bin);
      }
    }
  }

 protected:
  struct Rows {
    int first, step, last;
  };

  template <int kRows, bool kFirst, class Block>
  HWY_INLINE void PoolRows(const Block& cells, const Rows rows, const Span* across,
                           const BinValues<Block>& values, int64_t bin) const {
    float* starts[kRows];
    Unrolled<kRows>([&](int r) { starts[r] = cells.At(Lesser(rows.first + r * rows.step, rows.last), 0); });
    for (const Span* const last = across + columns_; across != last; ++across, ++bin) {
      const Span span = *across;
      const auto start = hn::Set(typename Block::Tag(), span.size() > 0 ? -FLT_MAX : 0.0f);
      typename Block::Vector best[Block::kVectors];
      Unrolled<Block::kVectors>([&](int v) { best[v] = kFirst ? start : values.Load(bin, v); });
      const int64_t end = span.end * Block::kColumnStride;
      for (int64_t cell = span.begin * Block::kColumnStride; cell != end; cell += Block::kColumnStride) {
        Unrolled<kRows>([&](int r) {
          Unrolled<Block::kVectors>(
              [&](int v) { best[v] = AtLeast(best[v], cells.Load(starts[r] + cell, v)); });
        });
      }
      Unrolled<Block::kVectors>([&](int v) { values.Store(bin, v, best[v]); });
    }
  }
};

// For when little that is packed would be read twice. The rows of each row of bins are merged where they
// lie, with vectors along the row, and only the merged lines are packed.
class LinePooler : MaxPooler {
 public:
  explicit LinePooler(const RoiPool& op) : MaxPooler(op), op_(op) {}

  // Compares rough cycles per vector of channels with those of packing the boxes' cells.
  bool Suits(const std::vector<PlacedBox>& boxes) const {
    constexpr double kTranspose = 5 * kLanes;
    const double channels = Lesser<int64_t>(op_.C, kLanes), all_tiles = 1.0 * op_.N * op_.H * op_.W / kLanes;
    double by_lines = 0, tiles = 0, reads = 0;
    for (const PlacedBox& placed : boxes) {
      const float width = Clamp((placed.box.x.last - placed.box.x.first) * scale_, 0, op_.W) + 1;
      const float height = Clamp((placed.box.y.last - placed.box.y.first) * scale_, 0, op_.H) + 1;
      by_lines += (width / kLanes + 0.5) * (rows_ * kTranspose + (height + rows_) * channels);
      tiles += (width / kLanes + 1) * height;
      reads += (width + columns_) * height;
    }
    return by_lines < kTranspose * tiles * all_tiles / (tiles + all_tiles + 1) + reads;
  }

  void Run(const std::vector<PlacedBox>& boxes, Context& context) const {
    const int64_t blocks = CeilDiv<int64_t>(op_.C, kLanes), bins = int64_t{rows_} * columns_;
    const int height = op_.H, width = op_.W;
    ParallelRanges(
        context, boxes.size() * blocks, CeilDiv<int64_t>(512, bins), [&](int64_t begin, int64_t end) {
          const Scratch<float> line(context, (width + kLanes) * kLanes), values(context, bins * kLanes);
          const Scratch<Span> table(context, rows_ + columns_);
          for (int64_t task = begin; task < end; ++task) {
            const PlacedBox& box = boxes[task / blocks];
            const int64_t channel = task % blocks * kLanes, cells = int64_t{height} * width;
            const int channels = Lesser<int64_t>(op_.C - channel, kLanes);
            const Planes planes{op_.x.as<float>() + (box.image * op_.C + channel) * cells, cells, channels,
                                height, width};
            if (task == begin || channel == 0) FillTable(box, planes, table.data());
            PoolBox(planes, table.data(), line.data(), values.data());
            float* y = op_.y.as<float>() + (box.row * op_.C + channel) * bins;
            TransposeMatrix(values.data(), kLanes, y, bins, bins, channels);
          }
        });
  }

 private:
  void PoolBox(const Planes& planes, const Span* table, float* line, float* values) const {
    const Span columns = Extent(table, 0, {}).columns;
    for (int i = 0; i < rows_; ++i) {
      if (table[i].size() == 0) {
        std::fill_n(values + i * columns_ * kLanes, columns_ * kLanes, 0.0f);
        continue;
      }
      for (int column = columns.begin; column < columns.end; column += kLanes) {
        MergeRows(planes, table[i], column, Lesser(columns.end - column, kLanes), line + column * kLanes);
      }
      PoolRows<1, true>(PackedCells<1>{{}, line, 0, 0}, {}, table + rows_, {values, values}, i * columns_);
    }
  }

  static HWY_INLINE void MergeRows(const Planes planes, Span rows, int column, int count, float* line) {
    const Floats d;
    FloatVector best[kLanes];
    // Four channels at a time: planes often lie a multiple of 4 KiB apart, and more would evict each other.
    Unrolled<kLanes / 4>([&](int four) {
      Unrolled<4>([&](int index) { best[4 * four + index] = hn::Set(d, -FLT_MAX); });
      if (4 * four >= planes.count) return;
      const float* first[4];
      Unrolled<4>([&](int index) {
        first[index] = planes.first + Lesser(4 * four + index, planes.count - 1) * planes.stride;
      });
      for (int cell = rows.begin * planes.width + column; cell < rows.end * planes.width;
           cell += planes.width) {
        Unrolled<4>([&](int index) {
          best[4 * four + index] = AtLeast(best[4 * four + index], LoadFirst(d, first[index] + cell, count));
        });
      }
    });
    Transpose(best);
    Unrolled<kLanes>([&](int cell) { hn::Store(best[cell], d, line + cell * kLanes); });
  }

  const RoiPool& op_;
};

}  // namespace

void Run(const RoiPool& op, Context& context) {
  const PlacedBoxes boxes(op);
  boxes.FillOtherRows(op.y, kNaN);
  boxes.FillOtherRows(op.argmax, int64_t{-1});
  if (const LinePooler by_lines(op); by_lines.Suits(boxes.finite)) {
    by_lines.Run(boxes.finite, context);
  } else {
    PoolBoxes<MaxPooler>(op, boxes, op.y.as<float>(), context);
  }
  if (op.argmax) PoolBoxes<ArgmaxPooler>(op, boxes, op.argmax.as<int64_t>(), context);
}

}  // namespace ortops::roi::ORTOPS_ISA

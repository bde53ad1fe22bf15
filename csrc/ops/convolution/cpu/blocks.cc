#include "ops/convolution/cpu/blocks.h"

#include "cpu/thread_scratch.h"
#include "cpu/workers.h"
#include "ops/convolution/cpu/tuning.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

int64_t BlockRows(const Rows& rows) {
  const int64_t fitting = kBlockInputFloats / (rows.inputs_per_row + 1) / kTileRows * kTileRows;
  const int64_t most = std::clamp(fitting, kFewestBlockRows, kMostBlockRows);
  return RoundUp<int64_t>(CeilDiv(rows.count, CeilDiv(rows.count, most)), kTileRows);
}

class Blocks {
 public:
  Blocks(const Rows& rows, const PackedWeights& weights, const Results& results)
      : rows_(rows), weights_(weights), results_(results), block_rows_(BlockRows(rows)) {
    const int64_t columns = WholeVectors(weights.filters);
    block_columns_ = Lesser(RoundUp(CeilDiv(columns, CeilDiv(columns, kBlockColumns)), kPanelWidth), columns);
    blocks_per_group_ = CeilDiv(columns, block_columns_);
    CutDepth();
  }

  void Run(Context& context) const {
    const int64_t per_row = weights_.groups * blocks_per_group_;
    const int64_t count = CeilDiv(rows_.count, block_rows_) * per_row;
    int64_t grain = ItemsPerTask(count, block_rows_ * block_columns_ * (depth_ + kLanes));
    if (rows_.workspace_per_row > 0) grain = RoundUp(grain, per_row);  // Or two tasks would fill the same.
    ParallelWorkers(context, count, grain, [&](const Share& share) {
      const ThreadScratch<const float*> table(context, rows_.pointers_per_row * block_rows_);
      const ThreadScratch<float> sums(context, block_rows_ * block_columns_);
      const ThreadScratch<float> workspace(context, block_rows_ * rows_.workspace_per_row);
      std::vector<Segment> shifted;
      int64_t pointed = -1;
      share.ForEach([&](int64_t block) {
        const int64_t first = block / per_row * block_rows_, count = Lesser(block_rows_, rows_.count - first);
        if (first != pointed) rows_.Point(first, count, block_rows_, table.data(), workspace.data());
        pointed = first;
        const int64_t group = block % per_row / blocks_per_group_;
        const Segment* segments = group == 0 ? segments_.data() : SegmentsOf(group, shifted);
        RunBlock({table.data(), count, segments, 0, {}, sums.data(), block_columns_}, first, group,
                 block % blocks_per_group_ * block_columns_);
      });
    });
  }

 private:
  // Cuts the segments into products of even depth.
  void CutDepth() {
    for (const Segment& segment : rows_.segments) depth_ += segment.length;
    const int64_t most = RoundUp(CeilDiv(depth_, depth_ / (kDepthPerProduct + 1) + 1), kLineFloats);
    int64_t taken = 0;
    for (Segment rest : rows_.segments) {
      rest.first_pointer *= block_rows_;
      while (rest.length > 0) {
        if (taken >= most) {
          product_ends_.push_back(segments_.size());
          taken = 0;
        }
        const int64_t length = Lesser(rest.length, RoundUp(most - taken, kLineFloats));
        segments_.push_back({rest.first_pointer, rest.offset, length, rest.weight_row});
        rest = {rest.first_pointer, rest.offset + length, rest.length - length, rest.weight_row + length};
        taken += length;
      }
    }
    product_ends_.push_back(segments_.size());
  }

  const Segment* SegmentsOf(int64_t group, std::vector<Segment>& shifted) const {
    shifted = segments_;
    for (Segment& segment : shifted) segment.offset += group * weights_.channels;
    return shifted.data();
  }

  void RunBlock(Product product, int64_t first_row, int64_t group, int64_t column) const {
    const Panels all = weights_.Group(group);
    const Panels panels = all.Columns(column, Lesser(block_columns_, all.columns - column));
    const Channels channels{group * weights_.filters + column,
                            Lesser(block_columns_, weights_.filters - column)};
    const Segment* const segments = product.segments;
    product.weights = panels;
    const Pixels first_pixels = rows_.PixelsOf(first_row, product.rows);
    const Ending ending = results_.EndingAt(first_pixels, channels.first);
    int64_t begin = 0;
    for (const int64_t end : product_ends_) {
      product.segments = segments + begin;
      product.segment_count = end - begin;
      product.adds_to_sums = begin > 0;
      if (end < product_ends_.back()) {
        product.next_weights = panels.At(segments[end].weight_row, 0);
      } else {
        const bool wraps = channels.first + channels.count == weights_.groups * weights_.filters;
        product.next_weights = wraps ? weights_.data() : panels.End();
        product.ending = &ending;
        product.finishes = results_.ends_in_tiles() && first_pixels.count == product.rows &&
                           channels.count == panels.columns;
      }
      Multiply(product);
      begin = end;
    }
    if (product.finishes) return;
    for (int64_t done = 0; done < product.rows;) {
      const Pixels pixels = rows_.PixelsOf(first_row + done, product.rows - done);
      results_.Store(product.sums + done * product.sums_stride, product.sums_stride, pixels, channels);
      done += pixels.count;
    }
  }

  const Rows& rows_;
  const PackedWeights& weights_;
  const Results& results_;
  int64_t block_rows_, block_columns_, blocks_per_group_, depth_ = 0;
  std::vector<Segment> segments_;
  std::vector<int64_t> product_ends_;
};

}  // namespace

void MultiplyInBlocks(Context& context, const Rows& rows, const PackedWeights& weights,
                      const Results& results) {
  Blocks(rows, weights, results).Run(context);
}

}  // namespace ortops::convolution::ORTOPS_ISA

// Transformed weights are four to seven times as large as the plain ones, so no session keeps them: each run
// makes them again. That costs less than reading them from memory would.
#include "ops/convolution/cpu/winograd.h"

#include "cpu/thread_scratch.h"
#include "cpu/workers.h"
#include "ops/convolution/cpu/tiling.h"
#include "ops/convolution/cpu/tuning.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

// Left between transformed weights that are written side by side, so that they fall into different cache
// sets.
constexpr int64_t kSpareRows = 8;

class Winograd {
 public:
  Winograd(const Scheme& scheme, const Input& input, const Window& window, const PackedWeights& weights,
           const Results& results)
      : scheme_(scheme),
        tiling_(scheme, input, window, results),
        plain_(weights.Group(0)),
        channels_(weights.channels),
        filters_(weights.filters),
        elements_(scheme.elements * scheme.elements),
        side_(scheme.weights()),
        tiles_(input.maps().images * TilesPerImage(scheme, window)),
        depth_(WholeVectors(CeilDiv(channels_, CeilDiv(channels_, scheme.most_depth)))),
        slices_(CeilDiv(channels_, depth_)) {}

  void Run(Context& context) const {
    tiles_ <= Greater(filters_, kFewTiles) ? RunByPanels(context) : RunByBlocks(context);
  }

 private:
  // What one thread needs for a block of tiles.
  class Workspace {
   public:
    Workspace(Context& context, const Winograd& layer, int64_t tiles, int64_t columns)
        : inputs{nullptr, layer.depth_, StrideFor(tiles * layer.depth_)},
          sums{nullptr, columns, StrideFor(tiles * columns)},
          floats_(context, layer.elements_ * (sums.stride + layer.slices_ * inputs.stride)),
          table_(context, tiles) {
      sums.data = floats_.data();
      inputs.data = sums.data + layer.elements_ * sums.stride;
      for (int64_t tile = 0; tile < tiles; ++tile) table_.data()[tile] = inputs.data + tile * inputs.width;
    }
    const float* const* table() const { return table_.data(); }

    Matrices inputs, sums;
    Tiles tiles{-1, 0};  // Those that `inputs` holds.

   private:
    // The added line spreads the elements of one tile over the cache's sets.
    static int64_t StrideFor(int64_t floats) { return RoundUp(floats, 2 * kLineFloats) + kLineFloats; }

    ThreadScratch<float> floats_;
    ThreadScratch<const float*> table_;
  };

  // For many tiles: all weights are transformed first, and each block of tiles goes through them.
  void RunByBlocks(Context& context) const {
    const int64_t depth = side_ * side_ * channels_, size = depth * plain_.columns, panels = PanelCount();
    const bool is_shared = size > kPrivateWeightFloats;
    const ThreadScratch<float> shared(context, is_shared ? size : 0);
    if (is_shared) ParallelFor(context, panels, [&](int64_t panel) { TransformPanel(panel, shared.data()); });

    const int64_t block = EvenBlock(TilesPerBlock(elements_ * channels_)), blocks = CeilDiv(tiles_, block);
    const int64_t width = Lesser(Tiling::kMostChannels, plain_.columns);
    ParallelWorkers(context, blocks, ItemsPerTask(blocks, block * size), [&](const Share& share) {
      const ThreadScratch<float> own(context, is_shared ? 0 : size);
      for (int64_t panel = 0; panel < panels && !is_shared; ++panel) TransformPanel(panel, own.data());
      const Panels weights{is_shared ? shared.data() : own.data(), depth, plain_.columns};
      Workspace space(context, *this, block, width);
      share.ForEach([&](int64_t index) {
        Load(index, block, space);
        for (int64_t column = 0; column < plain_.columns; column += width) {
          MultiplyBlock(space, weights.Columns(column, Lesser(width, plain_.columns - column)));
          tiling_.TransformOutput(space.tiles, space.sums, {column, Lesser(width, filters_ - column)});
        }
      });
    });
  }

  void MultiplyBlock(const Workspace& space, const Panels& weights) const {
    for (int64_t slice = 0; slice < slices_; ++slice) {
      for (int y = 0; y < scheme_.elements; ++y) {
        for (int x = 0; x < scheme_.elements; ++x) {
          const int64_t row =
              RowOfWeights(slice, Lesser<int64_t>(y, side_ - 1), Lesser<int64_t>(x, side_ - 1));
          const int64_t next = row + DepthOf(slice);
          MultiplyElement(space, {slice, y, x}, weights, row,
                          next < weights.depth ? weights.At(next, 0) : weights.End());
        }
      }
    }
  }

  // For few tiles: each panel of filters is transformed a row of elements at a time, and used at once. Every
  // thread transforms the input for itself, which is quicker than fetching it from another core's cache.
  void RunByPanels(Context& context) const {
    const int64_t block = EvenBlock(kMostTilesAtOnce), panels = PanelCount();
    const int64_t count = CeilDiv(tiles_, block) * panels;
    const int64_t grain = ItemsPerTask(count, block * elements_ * channels_ * kPanelWidth);
    ParallelWorkers(context, count, grain, [&](const Share& share) {
      Workspace space(context, *this, block, kPanelWidth);
      const ThreadScratch<float> row(context, side_ * (depth_ + kSpareRows) * kPanelWidth);
      share.ForEach([&](int64_t item) {
        const int64_t column = item % panels * kPanelWidth;
        Load(item / panels, block, space);
        for (int64_t slice = 0; slice < slices_; ++slice) MultiplySlice(space, column, slice, row.data());
        tiling_.TransformOutput(space.tiles, space.sums, {column, Lesser(kPanelWidth, filters_ - column)});
      });
    });
  }

  void MultiplySlice(const Workspace& space, int64_t column, int64_t slice, float* row) const {
    const int64_t depth = DepthOf(slice) + kSpareRows, next_slice = (slice + 1) % slices_;
    const int64_t next_column =
        next_slice > 0 ? column : (column / kPanelWidth + 1) % PanelCount() * kPanelWidth;
    const Panels weights{row, side_ * depth, plain_.WidthAt(column)};
    for (int y = 0; y < scheme_.elements; ++y) {
      if (y < side_) TransformWeights(column, slice, y, row, depth);
      // The products prefetch the nine taps that are transformed next.
      for (int x = 0; x < scheme_.elements; ++x) {
        const int64_t tap = (y * scheme_.elements + x) % 9;
        MultiplyElement(space, {slice, y, x}, weights, Lesser<int64_t>(x, side_ - 1) * depth,
                        plain_.At(tap * channels_ + next_slice * depth_, next_column));
      }
    }
  }

  struct Step {
    int64_t slice, y, x;
  };

  void MultiplyElement(const Workspace& space, const Step& step, const Panels& weights, int64_t weight_row,
                       const float* next_weights) const {
    const int64_t element = step.y * scheme_.elements + step.x;
    const Segment segment{0, (step.slice * elements_ + element) * space.inputs.stride, DepthOf(step.slice),
                          weight_row};
    Multiply({space.table(), space.tiles.count, &segment, 1, weights,
              space.sums.data + element * space.sums.stride, space.sums.width, step.slice > 0, next_weights});
  }

  // Transforms a block's input, unless the workspace has it.
  void Load(int64_t index, int64_t block, Workspace& space) const {
    const int64_t first = index * block;
    if (space.tiles.first == first) return;
    space.tiles = {first, Lesser(block, tiles_ - first)};
    tiling_.TransformInput(space.tiles, space.inputs);
  }

  // Transforms a panel into its place among all the transformed weights.
  void TransformPanel(int64_t panel, float* all) const {
    const int64_t column = panel * kPanelWidth;
    float* const to = all + column * side_ * side_ * channels_;
    for (int64_t slice = 0; slice < slices_; ++slice) {
      for (int y = 0; y < side_; ++y) {
        TransformWeights(column, slice, y, to + RowOfWeights(slice, y, 0) * plain_.WidthAt(column),
                         DepthOf(slice));
      }
    }
  }

  void TransformWeights(int64_t column, int64_t slice, int y, float* to, int64_t rows_apart) const {
    const int64_t width = plain_.WidthAt(column), count = DepthOf(slice) * width;
    scheme_.transform_weights(plain_.At(slice * depth_, column), channels_ * width, y, count, to,
                              rows_apart * width);
  }

  int64_t RowOfWeights(int64_t slice, int64_t y, int64_t x) const {
    return slice * depth_ * side_ * side_ + (y * side_ + x) * DepthOf(slice);
  }
  int64_t DepthOf(int64_t slice) const { return Lesser(depth_, channels_ - slice * depth_); }
  int64_t PanelCount() const { return CeilDiv(plain_.columns, kPanelWidth); }
  int64_t EvenBlock(int64_t most) const {
    return RoundUp<int64_t>(CeilDiv(tiles_, CeilDiv(tiles_, most)), kTileRows);
  }

  const Scheme& scheme_;
  const Tiling tiling_;
  const Panels plain_;
  const int64_t channels_, filters_, elements_;
  const int64_t side_;  // Of the square of transformed weights.
  const int64_t tiles_;
  const int64_t depth_, slices_;  // The channels are cut into slices of this depth.
};

// In multiplications of single numbers.
double CostOf(const Scheme& scheme, const Geometry& geometry, const PackedWeights& weights) {
  const double tiles = geometry.input.images * TilesPerImage(scheme, geometry.window);
  const double channels = weights.channels, filters = WholeVectors(weights.filters);
  const double products = CeilDiv(weights.channels, scheme.most_depth);
  const double per_element = (channels + kProductCost * products + kOutputElementCost) * filters +
                             kInputElementCost * WholeVectors(weights.channels);
  return Greater<double>(tiles, kTileRows - 2) * scheme.elements * scheme.elements * per_element +
         kWeightElementCost * scheme.weights() * scheme.weights() * channels * filters;
}

}  // namespace

const Scheme* ChooseScheme(const Geometry& geometry, const PackedWeights& weights) {
  const Window& window = geometry.window;
  if (weights.groups > 1 || weights.channels == 0) return nullptr;
  const Scheme* best = nullptr;
  double least =
      9.0 * geometry.input.images * window.pixels() * weights.channels * WholeVectors(weights.filters);
  for (int index = 0; index < kSchemeCount; ++index) {
    const Scheme& scheme = SchemeAt(index);
    const auto fits = [&](const Axis& axis) {
      return axis.taps == 3 && axis.stride == scheme.stride && (axis.dilation == 1 || axis.stride == 1);
    };
    if (!fits(window.rows) || !fits(window.columns)) continue;
    if (const double cost = CostOf(scheme, geometry, weights); cost < least) {
      best = &scheme;
      least = cost;
    }
  }
  return best;
}

void ConvolveByWinograd(Context& context, const Scheme& scheme, const Input& input, const Window& window,
                        const PackedWeights& weights, const Results& results) {
  Winograd(scheme, input, window, weights, results).Run(context);
}

}  // namespace ortops::convolution::ORTOPS_ISA

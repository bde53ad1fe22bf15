// Transformed weights are four to seven times as large as the plain ones, so no session keeps them. A run
// transforms the smaller side of the product, weights or input, once for all tasks. Each task transforms its
// own part of the larger side just before it needs it.
#include "ops/convolution/cpu/winograd.h"

#include "cpu/parallel.h"
#include "ops/convolution/cpu/tuning.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

constexpr int64_t kTilesPerRun = 4;  // Neighbours in a row of tiles, which are transformed together.

// Consecutive tiles, counted through all images.
struct Tiles {
  int64_t first, count;
};

// A matrix for each element of a tile, with a row for each tile.
struct Matrices {
  // The added line spreads the elements of one tile over the cache's sets.
  static int64_t StrideFor(int64_t tiles, int64_t width) {
    return RoundUp(tiles * width, 2 * kLineFloats) + kLineFloats;
  }

  float* data;
  int64_t width, stride;
};

class Winograd {
 public:
  Winograd(const Scheme& scheme, const Input& input, const Window& window, const PackedWeights& weights,
           const Results& results)
      : scheme_(scheme),
        input_(input),
        window_(window),
        plain_(weights.Group(0)),
        results_(results),
        channels_(weights.channels),
        filters_(weights.filters),
        elements_(scheme.elements * scheme.elements),
        down_(CeilDiv<int64_t>(window.rows.outputs, scheme.outputs)),
        across_(CeilDiv<int64_t>(window.columns.outputs, scheme.outputs)),
        tiles_(input.maps().images * down_ * across_),
        depth_(WholeVectors(CeilDiv(channels_, CeilDiv(channels_, scheme.most_depth)))),
        slices_(CeilDiv(channels_, depth_)) {}

  void Run(Context& context) const { tiles_ < filters_ ? RunByFilters(context) : RunByTiles(context); }

 private:
  // For many tiles: a task takes a block of them through all filters.
  void RunByTiles(Context& context) const {
    const int64_t side = scheme_.weights();
    const Scratch<float> memory(context, side * side * channels_ * plain_.columns);
    const Panels weights{memory.data(), side * side * channels_, plain_.columns};
    const int64_t panels = CeilDiv(plain_.columns, kPanelWidth);
    const int64_t work = side * side * channels_ * kPanelWidth * kWeightElementCost;
    ParallelRanges(context, panels, ItemsPerTask(panels, work), [&](int64_t begin, int64_t end) {
      for (int64_t column = begin * kPanelWidth; column < end * kPanelWidth; column += kPanelWidth) {
        for (int64_t slice = 0; slice < slices_; ++slice) {
          for (int row = 0; row < side; ++row) {
            const int64_t first_row = slice * depth_ * side * side + row * side * DepthOf(slice);
            TransformWeights(column, slice, row, const_cast<float*>(weights.At(first_row, column)));
          }
        }
      }
    });

    const int64_t most = TilesPerBlock(elements_ * channels_);
    const int64_t block = RoundUp<int64_t>(CeilDiv(tiles_, CeilDiv(tiles_, most)), kTileRows);
    const int64_t blocks = CeilDiv(tiles_, block), width = Lesser(kWinogradColumns, plain_.columns);
    const int64_t grain = ItemsPerTask(blocks, block * elements_ * channels_ * plain_.columns);
    ParallelRanges(context, tiles_, grain * block, [&](int64_t begin, int64_t end) {
      const Workspace inputs(context, elements_ * slices_, block, depth_),
          sums(context, elements_, block, width);
      const Scratch<const float*> table(context, block);
      PointAtRows(inputs, block, table.data());
      for (int64_t first = begin; first < end; first += block) {
        const Tiles tiles{first, Lesser(block, end - first)};
        TransformInput(tiles, inputs);
        for (int64_t column = 0; column < plain_.columns; column += width) {
          MultiplyBlock(table.data(), tiles.count, inputs, weights, column, sums);
          TransformOutput(tiles, sums, {column, Lesser(width, filters_ - column)});
        }
      }
    });
  }

  void MultiplyBlock(const float* const* table, int64_t tiles, const Matrices& inputs, const Panels& all,
                     int64_t column, const Matrices& sums) const {
    const Panels weights = all.Columns(column, Lesser(sums.width, all.columns - column));
    const int side = scheme_.weights();
    for (int64_t slice = 0; slice < slices_; ++slice) {
      const int64_t depth = DepthOf(slice);
      for (int y = 0; y < scheme_.elements; ++y) {
        for (int x = 0; x < scheme_.elements; ++x) {
          const int weight = Lesser(y, side - 1) * side + Lesser(x, side - 1),
                    element = y * scheme_.elements + x;
          const int64_t row = slice * depth_ * side * side + weight * depth;
          const Segment segment{0, (slice * elements_ + element) * inputs.stride, depth, row};
          const float* next = row + depth < weights.depth ? weights.At(row + depth, 0)
                                                          : weights.data + weights.depth * weights.columns;
          Multiply({table, tiles, &segment, 1, weights, sums.data + element * sums.stride, sums.width,
                    slice > 0, next});
        }
      }
    }
  }

  // For few tiles: a task takes a panel of filters through all of them.
  void RunByFilters(Context& context) const {
    const Workspace inputs(context, elements_ * slices_, tiles_, depth_);
    const int64_t tile_work = elements_ * channels_ * kInputElementCost;
    ParallelRanges(context, tiles_, ItemsPerTask(tiles_, tile_work), [&](int64_t begin, int64_t end) {
      TransformInput({begin, end - begin}, {inputs.data + begin * depth_, depth_, inputs.stride});
    });
    const Scratch<const float*> table(context, tiles_);
    PointAtRows(inputs, tiles_, table.data());

    const int64_t panels = CeilDiv(plain_.columns, kPanelWidth);
    const int64_t grain = ItemsPerTask(panels, tiles_ * elements_ * channels_ * kPanelWidth);
    ParallelRanges(context, panels, grain, [&](int64_t begin, int64_t end) {
      const Workspace sums(context, elements_, tiles_, kPanelWidth);
      const Scratch<float> weights(context, scheme_.weights() * depth_ * kPanelWidth);
      for (int64_t column = begin * kPanelWidth; column < end * kPanelWidth; column += kPanelWidth) {
        for (int64_t slice = 0; slice < slices_; ++slice) {
          MultiplySlice(table.data(), inputs, column, slice, weights.data(), sums);
        }
        TransformOutput({0, tiles_}, sums, {column, Lesser(kPanelWidth, filters_ - column)});
      }
    });
  }

  void MultiplySlice(const float* const* table, const Matrices& inputs, int64_t column, int64_t slice,
                     float* row, const Matrices& sums) const {
    const int side = scheme_.weights();
    const int64_t depth = DepthOf(slice), next_slice = (slice + 1) % slices_;
    const int64_t next_column =
        next_slice == 0 && column + kPanelWidth < plain_.columns ? column + kPanelWidth : column;
    const Panels weights{row, side * depth, plain_.WidthAt(column)};
    for (int y = 0; y < scheme_.elements; ++y) {
      if (y < side) TransformWeights(column, slice, y, row);
      for (int x = 0; x < scheme_.elements; ++x) {
        const int element = y * scheme_.elements + x;
        const Segment segment{0, (slice * elements_ + element) * inputs.stride, depth,
                              Lesser(x, side - 1) * depth};
        // The products prefetch the nine taps that are transformed next.
        const float* next = plain_.At(element * 9 / elements_ * channels_ + next_slice * depth_, next_column);
        Multiply({table, tiles_, &segment, 1, weights, sums.data + element * sums.stride, sums.width,
                  slice > 0, next});
      }
    }
  }

  void TransformWeights(int64_t column, int64_t slice, int row, float* to) const {
    const int64_t width = plain_.WidthAt(column), count = DepthOf(slice) * width;
    scheme_.transform_weights(plain_.At(slice * depth_, column), channels_ * width, row, count, to, count);
  }

  void TransformInput(Tiles tiles, const Matrices& to) const {
    const float* pixels[kMostTileInputs * kMostTileInputs * kTilesPerRun];
    const int64_t step = scheme_.outputs * scheme_.stride;
    ForEachRun(tiles, [&](int64_t image, int64_t y, int64_t x, Tiles run) {
      const int64_t length = (run.count - 1) * step + scheme_.inputs;
      Line line{image, y * scheme_.stride - window_.rows.pad, x * scheme_.stride - window_.columns.pad, 1,
                length};
      int64_t first_channel = 0;
      for (const Source& source : input_.maps().sources) {
        for (int row = 0; row < scheme_.inputs; ++row) {
          input_.Point(source, {line.image, line.y + row, line.x, 1, length}, pixels + row * length);
        }
        for (int64_t tile = 0; tile < run.count; ++tile) {
          for (int64_t done = 0, count = 0; done < source.channels; done += count) {
            const int64_t slice = (first_channel + done) / depth_, within = (first_channel + done) % depth_;
            count = Lesser(source.channels - done, depth_ - within);
            float* row = to.data + slice * elements_ * to.stride + (run.first + tile) * depth_ + within;
            scheme_.transform_input(pixels + tile * step, length, done, count, row, to.stride);
          }
        }
        first_channel += source.channels;
      }
    });
  }

  void TransformOutput(Tiles tiles, const Matrices& sums, Channels channels) const {
    HWY_ALIGN float pixels[kMostTileOutputs * kMostTileOutputs * kTilesPerRun * kWinogradColumns];
    const int64_t side = scheme_.outputs, width = WholeVectors(channels.count);
    const int64_t rows = window_.rows.outputs, columns = window_.columns.outputs;
    ForEachRun(tiles, [&](int64_t image, int64_t y, int64_t x, Tiles run) {
      const int64_t row_stride = run.count * side * width;
      for (int64_t tile = 0; tile < run.count; ++tile) {
        scheme_.transform_output(sums.data + (run.first + tile) * sums.width, sums.stride, width,
                                 pixels + tile * side * width, row_stride);
      }
      for (int64_t row = 0; row < Lesser(side, rows - y); ++row) {
        const Pixels stored{(image * rows + y + row) * columns + x, Lesser(run.count * side, columns - x)};
        results_.Store(pixels + row * row_stride, width, stored, channels);
      }
    });
  }

  // Calls visit(image, y, x, run) with the first output of each run, whose tiles count from `tiles.first`.
  template <class Visit>
  void ForEachRun(Tiles tiles, const Visit& visit) const {
    for (int64_t done = 0, count = 0; done < tiles.count; done += count) {
      const int64_t line = (tiles.first + done) / across_, x = (tiles.first + done) % across_;
      count = std::min({kTilesPerRun, tiles.count - done, across_ - x});
      visit(line / down_, line % down_ * scheme_.outputs, x * scheme_.outputs, Tiles{done, count});
    }
  }

  int64_t DepthOf(int64_t slice) const { return Lesser(depth_, channels_ - slice * depth_); }

  static void PointAtRows(const Matrices& matrices, int64_t rows, const float** table) {
    for (int64_t row = 0; row < rows; ++row) table[row] = matrices.data + row * matrices.width;
  }

  struct Workspace : Matrices {
    Workspace(Context& context, int64_t count, int64_t tiles, int64_t width)
        : Matrices{nullptr, width, StrideFor(tiles, width)}, memory(context, count * stride) {
      data = memory.data();
    }
    Scratch<float> memory;
  };

  const Scheme& scheme_;
  const Input& input_;
  const Window& window_;
  const Panels plain_;
  const Results& results_;
  const int64_t channels_, filters_, elements_;
  const int64_t down_, across_, tiles_;
  const int64_t depth_, slices_;  // The channels are cut into slices of this depth.
};

// In multiplications of single numbers.
double CostOf(const Scheme& scheme, const Geometry& geometry, const PackedWeights& weights) {
  const auto tiles_along = [&](const Axis& axis) { return CeilDiv<int64_t>(axis.outputs, scheme.outputs); };
  const double tiles =
      geometry.input.images * tiles_along(geometry.window.rows) * tiles_along(geometry.window.columns);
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
      return axis.taps == 3 && axis.dilation == 1 && axis.stride == scheme.stride;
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

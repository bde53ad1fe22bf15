#include "ops/convolution/cpu/depthwise.h"

#include "cpu/parallel.h"
#include "cpu/thread_scratch.h"
#include "ops/convolution/cpu/tuning.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

// Eight sums keep two multiply-add units busy. The end of a row may take half as many.
constexpr int kTilePixels = 8;

// Neighbouring outputs of one row, for the channels of one source.
struct Tile {
  const Window& window;
  const float* const* const* lines;  // For each row of taps, pointers to the pixels of the padded input row.
  int64_t first_column;              // In those rows.
  int64_t channels;
  const float* weights;
  int64_t weights_stride;
  float* sums;
  int64_t sums_stride;
  int64_t input_row_size;
  Ending ending{};  // For prefetching.
};

// Asks for the tile's output, and for the input that the tile below will add.
template <int kPixels, int kStride>
HWY_INLINE void PrefetchAround(const Tile& tile, int64_t channel) {
  const float* const* lowest = tile.lines[tile.window.rows.taps - 1] + tile.first_column + 1;
  Unrolled<kPixels * kStride>([&](int column) {
    Unrolled<kStride>([&](int row) { Prefetch(lowest[column], (row + 1) * tile.input_row_size + channel); });
  });
  tile.ending.PrefetchTile<kPixels, 1>(0, channel);
}

// For a source with at least a vector of channels. Its last vector overlaps the one before.
template <int kPixels, int kTaps, int kStride>
HWY_FLATTEN void SumKnownWindow(const Tile& tile) {
  const Floats d;
  const int64_t rows = tile.window.rows.taps, channels = tile.channels;
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t channel = Lesser(next, channels - kLanes);
    FloatVector sums[kPixels];
    Unrolled<kPixels>([&](int pixel) { sums[pixel] = hn::Zero(d); });
    if (next % kLineFloats == 0) PrefetchAround<kPixels, kStride>(tile, next);
    const float* weights = tile.weights + channel;
    for (int64_t row = 0; row < rows; ++row) {
      const float* const* pixels = tile.lines[row] + tile.first_column;
      FloatVector taps[kTaps];
      Unrolled<kTaps>([&](int tap) {
        taps[tap] = hn::LoadU(d, weights);
        weights += tile.weights_stride;
      });
      HWY_UNROLL(32)
      for (int column = 0; column < (kPixels - 1) * kStride + kTaps; ++column) {
        const FloatVector value = hn::LoadU(d, pixels[column] + channel);
        Unrolled<kTaps>([&](int tap) {
          const int pixel = (column - tap) / kStride;
          if (column >= tap && (column - tap) % kStride == 0 && pixel < kPixels) {
            sums[pixel] = hn::MulAdd(value, taps[tap], sums[pixel]);
          }
        });
      }
    }
    float* const to = tile.sums + channel;
    const int64_t stride = tile.sums_stride;
    Unrolled<kPixels>([&](int pixel) { hn::StoreU(sums[pixel], d, to + pixel * stride); });
  }
}

template <int kPixels>
HWY_FLATTEN void SumAnyWindow(const Tile& tile) {
  const Axis columns = tile.window.columns;
  ForEachVector(tile.channels, [&](int64_t channel, auto lanes) {
    FloatVector sums[kPixels];
    Unrolled<kPixels>([&](int pixel) { sums[pixel] = hn::Zero(Floats()); });
    const float* weights = tile.weights + channel;
    for (int64_t row = 0; row < tile.window.rows.taps; ++row) {
      for (int64_t tap = 0; tap < columns.taps; ++tap, weights += tile.weights_stride) {
        const float* const* pixels = tile.lines[row] + tile.first_column + tap * columns.dilation;
        const FloatVector weight = lanes.Load(weights);
        Unrolled<kPixels>([&](int pixel) {
          sums[pixel] = hn::MulAdd(lanes.Load(pixels[pixel * columns.stride] + channel), weight, sums[pixel]);
        });
      }
    }
    Unrolled<kPixels>([&](int pixel) {
      hn::StoreU(sums[pixel], Floats(), tile.sums + pixel * tile.sums_stride + channel);
    });
  });
}

using TileFunction = void (*)(const Tile&);

template <int kPixels>
TileFunction FunctionFor(const Axis& columns, int64_t channels) {
  if (channels >= kLanes && columns.dilation == 1 && columns.stride <= 2) {
    const bool dense = columns.stride == 1;
    if (columns.taps == 3) return dense ? SumKnownWindow<kPixels, 3, 1> : SumKnownWindow<kPixels, 3, 2>;
    if (columns.taps == 5) return dense ? SumKnownWindow<kPixels, 5, 1> : SumKnownWindow<kPixels, 5, 2>;
    if (columns.taps == 7) return dense ? SumKnownWindow<kPixels, 7, 1> : SumKnownWindow<kPixels, 7, 2>;
  }
  return SumAnyWindow<kPixels>;
}

// Pointers to the pixels of the padded input rows that were needed last. Neighbouring output rows share them.
class RecentLines {
 public:
  RecentLines(Context& context, const Input& input, const Source& source, const Window& window)
      : input_(input),
        source_(source),
        window_(window),
        length_(window.columns.Span(RoundUp<int64_t>(window.columns.outputs, kTilePixels))),
        pointers_(context, window.rows.taps * length_),
        held_(window.rows.taps, {-1, 0}),
        lines_(window.rows.taps) {}

  const float* const* const* Under(int64_t image, int64_t output_row) {
    const Axis& rows = window_.rows;
    for (int64_t tap = 0; tap < rows.taps; ++tap) {
      const int64_t padded_row = output_row * rows.stride + tap * rows.dilation;
      const int64_t slot = rows.dilation == 1 ? padded_row % rows.taps : tap;
      const float** line = pointers_.data() + slot * length_;
      if (held_[slot] != std::pair(image, padded_row)) {
        input_.Point(source_, {image, padded_row - rows.pad, -window_.columns.pad, 1, length_}, line);
        held_[slot] = {image, padded_row};
      }
      lines_[tap] = line;
    }
    return lines_.data();
  }

 private:
  const Input& input_;
  const Source& source_;
  const Window& window_;
  int64_t length_;
  ThreadScratch<const float*> pointers_;
  std::vector<std::pair<int64_t, int64_t>> held_;
  std::vector<const float* const*> lines_;
};

}  // namespace

void ConvolveDepthwise(Context& context, const Input& input, const Window& window,
                       const PackedWeights& weights, const Results& results) {
  const int64_t height = window.rows.outputs, width = window.columns.outputs;
  const int64_t rows = input.maps().images * height;
  const int64_t grain = ItemsPerTask(rows, width * weights.groups * (window.taps() + kLanes));
  ParallelRanges(context, rows, grain, [&](int64_t begin, int64_t end) {
    int64_t channel = 0;
    for (const Source& source : input.maps().sources) {
      const int64_t stride = WholeVectors(source.channels);
      const ThreadScratch<float> sums(context, kTilePixels * stride);
      RecentLines lines(context, input, source, window);
      const TileFunction whole = FunctionFor<kTilePixels>(window.columns, source.channels);
      const TileFunction half = FunctionFor<kTilePixels / 2>(window.columns, source.channels);
      const float* taps = weights.data() + channel;
      const int64_t row_size = source.width * source.all_channels;
      Tile tile{window, nullptr, 0, source.channels, taps, weights.groups, sums.data(), stride, row_size};
      for (int64_t row = begin; row < end; ++row) {
        tile.lines = lines.Under(row / height, row % height);
        for (int64_t x = 0; x < width; x += kTilePixels) {
          const int64_t count = Lesser<int64_t>(kTilePixels, width - x);
          tile.first_column = x * window.columns.stride;
          tile.ending = results.EndingAt({row * width + x, count}, channel);
          (count > kTilePixels / 2 ? whole : half)(tile);
          results.Store(sums.data(), stride, {row * width + x, count}, {channel, source.channels});
        }
      }
      channel += source.channels;
    }
  });
}

}  // namespace ortops::convolution::ORTOPS_ISA

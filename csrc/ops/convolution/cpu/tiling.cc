#include "ops/convolution/cpu/tiling.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

constexpr int64_t kTilesPerRun = 4;

}  // namespace

// Neighbours in a row of tiles, which are transformed together.
struct Tiling::Run {
  int64_t image, y, x;  // The first output.
  int64_t row, count;   // In the matrices.
};

template <class Visit>
void Tiling::ForEachRun(Tiles tiles, const Visit& visit) const {
  const Axis &rows = window_.rows, &columns = window_.columns;
  const int64_t down = TilesPerPhase(scheme_, rows), across = TilesPerPhase(scheme_, columns);
  for (int64_t done = 0; done < tiles.count;) {
    const int64_t strip = (tiles.first + done) / across, first = (tiles.first + done) % across;
    const int64_t line = strip / columns.dilation, phase = line / down;
    const int64_t y = line % down * scheme_.outputs * rows.dilation + phase % rows.dilation;
    const int64_t end = Lesser(across, first + tiles.count - done);
    for (int64_t tile = first; tile < end; tile += kTilesPerRun) {
      const int64_t x = tile * scheme_.outputs * columns.dilation + strip % columns.dilation;
      visit(Run{phase / rows.dilation, y, x, done + tile - first, Lesser(kTilesPerRun, end - tile)});
    }
    done += end - first;
  }
}

void Tiling::TransformInput(Tiles tiles, const Matrices& to) const {
  const float* pixels[kMostTileInputs * kMostTileInputs * kTilesPerRun];
  const Axis &rows = window_.rows, &columns = window_.columns;
  const int64_t step = scheme_.outputs * scheme_.stride;
  const int64_t slice_size = scheme_.elements * scheme_.elements * to.stride;
  ForEachRun(tiles, [&](const Run& run) {
    const int64_t top = run.y * rows.stride - rows.pad, left = run.x * columns.stride - columns.pad;
    const int64_t length = (run.count - 1) * step + scheme_.inputs;
    float* slice = to.data + run.row * to.width;
    int64_t filled = 0;
    for (const Source& source : input_.maps().sources) {
      for (int row = 0; row < scheme_.inputs; ++row) {
        const Line line{run.image, top + row * rows.dilation, left, columns.dilation, length};
        input_.Point(source, line, pixels + row * length);
      }
      for (int64_t channel = 0; channel < source.channels;) {
        const int64_t count = Lesser(source.channels - channel, to.width - filled);
        for (int64_t tile = 0; tile < run.count; ++tile) {
          scheme_.transform_input(pixels + tile * step, length, channel, count,
                                  slice + tile * to.width + filled, to.stride);
        }
        channel += count;
        filled += count;
        if (filled == to.width) slice += slice_size, filled = 0;
      }
    }
  });
}

void Tiling::TransformOutput(Tiles tiles, const Matrices& sums, Channels channels) const {
  HWY_ALIGN float pixels[kMostTileOutputs * kMostTileOutputs * kTilesPerRun * kMostChannels];
  const Axis &rows = window_.rows, &columns = window_.columns;
  const int64_t side = scheme_.outputs, width = WholeVectors(channels.count);
  ForEachRun(tiles, [&](const Run& run) {
    const int64_t row_stride = run.count * side * width;
    for (int64_t tile = 0; tile < run.count; ++tile) {
      scheme_.transform_output(sums.data + (run.row + tile) * sums.width, sums.stride, width,
                               pixels + tile * side * width, row_stride);
    }
    const int64_t count = Lesser(run.count * side, CeilDiv(columns.outputs - run.x, columns.dilation));
    for (int64_t row = 0, y = run.y; row < side && y < rows.outputs && count > 0; ++row, y += rows.dilation) {
      const Pixels stored{(run.image * rows.outputs + y) * columns.outputs + run.x, count, columns.dilation};
      results_.Store(pixels + row * row_stride, width, stored, channels);
    }
  });
}

}  // namespace ortops::convolution::ORTOPS_ISA

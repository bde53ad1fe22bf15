// NhwcDeformConv: a block of pixels is sampled into rows, which the matrix kernel takes while they are in
// cache.
#include <cmath>

#include "ops/convolution/cpu/blocks.h"
#include "ops/convolution/cpu/input.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

// The four pixels around a point, and what each contributes.
struct Corners {
  const float* pixels[4];
  float weights[4];
};

class SampledRows final : public Rows {
 public:
  SampledRows(const NhwcDeformConv& op, const Input& input, const Window& window)
      : op_(op), input_(input), window_(window), channels_(input.maps().channels) {
    count = op.N * window.pixels();
    // The added line keeps rows from competing for the same cache sets.
    workspace_per_row = inputs_per_row = RoundUp(window.taps() * channels_, kLineFloats) + kLineFloats;
    for (int64_t tap = 0; tap < window.taps(); ++tap)
      segments.push_back({0, tap * channels_, op.C, tap * op.C});
  }

  void Point(int64_t first, int64_t rows, int64_t, const float** table, float* workspace) const override {
    for (int64_t row = 0; row < rows; ++row) {
      table[row] = workspace + row * workspace_per_row;
      if (channels_ > 0) SamplePixel(first + row, workspace + row * workspace_per_row);
    }
  }

 private:
  void SamplePixel(int64_t pixel, float* to) const {
    const Axis &rows = window_.rows, &columns = window_.columns;
    const int64_t plane = window_.pixels(), image = pixel / plane, within = pixel % plane;
    const int64_t top = within / columns.outputs * rows.stride - rows.pad;
    const int64_t left = within % columns.outputs * columns.stride - columns.pad;
    const int64_t group_channels = channels_ / op_.offset_group;
    int64_t map = image * op_.offset_group * window_.taps();
    for (int64_t channel = 0; channel < channels_; channel += group_channels) {
      float* sample = to + channel;
      for (int64_t row = 0; row < rows.taps; ++row) {
        for (int64_t column = 0; column < columns.taps; ++column, ++map, sample += channels_) {
          const float* offset = op_.offset.as<float>() + 2 * map * plane + within;
          const float y = static_cast<float>(top + row * rows.dilation) + offset[0];
          const float x = static_cast<float>(left + column * columns.dilation) + offset[plane];
          const float mask = op_.mask ? op_.mask.as<float>()[map * plane + within] : 1;
          Blend(CornersAt(image, y, x, mask), channel, group_channels, sample);
        }
      }
    }
  }

  HWY_INLINE Corners CornersAt(int64_t image, float y, float x, float mask) const {
    const Source& source = input_.maps().sources[0];
    const float top = std::floor(y), left = std::floor(x), down = y - top, right = x - left;
    const float* zeros = input_.zeros();
    // The weights of a point that is not finite are NaN.
    Corners corners{{zeros, zeros, zeros, zeros},
                    {(1 - down) * (1 - right) * mask, (1 - down) * right * mask, down * (1 - right) * mask,
                     down * right * mask}};
    if (!(y > -1 && x > -1 && y < static_cast<float>(source.height) &&
          x < static_cast<float>(source.width))) {
      return corners;
    }
    Unrolled<4>([&](int corner) {
      const int64_t row = static_cast<int64_t>(top) + corner / 2,
                    column = static_cast<int64_t>(left) + corner % 2;
      if (row >= 0 && row < source.height && column >= 0 && column < source.width) {
        corners.pixels[corner] =
            source.data + ((image * source.height + row) * source.width + column) * channels_;
      }
    });
    return corners;
  }

  HWY_INLINE static void Blend(const Corners& corners, int64_t first, int64_t count, float* to) {
    FloatVector weights[4];
    Unrolled<4>([&](int corner) { weights[corner] = Splat(corners.weights[corner]); });
    ForEachVector(count, [&](int64_t at, auto lanes) {
      FloatVector sum = hn::Mul(lanes.Load(corners.pixels[0] + first + at), weights[0]);
      Unrolled<3>([&](int index) {
        sum = hn::MulAdd(lanes.Load(corners.pixels[index + 1] + first + at), weights[index + 1], sum);
      });
      lanes.Store(sum, to + at);
    });
  }

  const NhwcDeformConv& op_;
  const Input& input_;
  const Window& window_;
  int64_t channels_;
};

}  // namespace

void Prepare(NhwcDeformConv& op) {
  if (op.w.data) op.prepared = PackedWeights::OfConstants(FiltersOf(op));
}

void Run(const NhwcDeformConv& op, Context& context) {
  if (op.y.size() == 0) return;
  const auto [maps, window] = GeometryOf(op);
  const auto weights = PackedWeights::ForRun(op.prepared, FiltersOf(op));
  const Input input(context, maps, {});
  MultiplyInBlocks(context, SampledRows(op, input, window), *weights, Results(op, window));
}

}  // namespace ortops::convolution::ORTOPS_ISA

#include "ops/convolution/cpu/direct.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

class WindowRows final : public Rows {
 public:
  WindowRows(const Input& input, const Window& window, const Walk& down, const Walk& across,
             int64_t pixels_per_tap, const PackedWeights& weights)
      : input_(input), window_(window), down_(down), across_(across) {
    const Maps& maps = input.maps();
    count = maps.images * down.steps * across.steps;
    inputs_per_row =
        weights.channels * down.taps.size() * Lesser<int64_t>(across.taps.size(), across.input_step);
    for (const Walk::Tap& row : down.taps) {
      for (const Walk::Tap& column : across.taps) {
        int64_t weight_row = (row.index * window.columns.taps + column.index) * weights.channels;
        for (const Source& source : maps.sources) {
          const int64_t length = source.channels / weights.groups * pixels_per_tap;
          segments.push_back({static_cast<int64_t>(segments.size()), 0, length, weight_row});
          weight_row += length;
        }
      }
    }
    pointers_per_row = segments.size();
  }

  void Point(int64_t first, int64_t rows, int64_t block_rows, const float** table, float*) const override {
    Place place = PlaceOf(first);
    for (int64_t done = 0; done < rows;) {
      const int64_t length = Lesser(rows - done, across_.steps - place.x);
      const float** pointers = table + done;
      for (const Walk::Tap& row : down_.taps) {
        for (const Walk::Tap& column : across_.taps) {
          const Line line{place.image, place.y * down_.input_step + row.shift,
                          place.x * across_.input_step + column.shift, across_.input_step, length};
          for (const Source& source : input_.maps().sources) {
            input_.Point(source, line, pointers);
            pointers += block_rows;
          }
        }
      }
      done += length;
      place = place.y + 1 < down_.steps ? Place{place.image, place.y + 1, 0} : Place{place.image + 1, 0, 0};
    }
  }

  Pixels PixelsOf(int64_t first, int64_t rows) const override {
    if (down_.output_step == 1 && across_.output_step == 1) return {first, rows};
    const Place place = PlaceOf(first);
    const int64_t line =
        place.image * window_.rows.outputs + place.y * down_.output_step + down_.first_output;
    return {line * window_.columns.outputs + place.x * across_.output_step + across_.first_output,
            Lesser(rows, across_.steps - place.x), across_.output_step};
  }

 private:
  struct Place {
    int64_t image, y, x;
  };

  Place PlaceOf(int64_t row) const {
    const int64_t line = row / across_.steps;
    return {line / down_.steps, line % down_.steps, row % across_.steps};
  }

  const Input& input_;
  const Window& window_;
  const Walk &down_, &across_;
};

}  // namespace

Walk Walk::Along(const Axis& axis) {
  Walk walk{axis.outputs, axis.stride, 1, 0, {}};
  for (int64_t tap = 0; tap < axis.taps; ++tap) walk.taps.push_back({tap * axis.dilation - axis.pad, tap});
  return walk;
}

void ConvolveDirectly(Context& context, const Input& input, const Window& window, const Walk& down,
                      const Walk& across, int64_t pixels_per_tap, const PackedWeights& weights,
                      const Results& results) {
  MultiplyInBlocks(context, WindowRows(input, window, down, across, pixels_per_tap, weights), weights,
                   results);
}

}  // namespace ortops::convolution::ORTOPS_ISA

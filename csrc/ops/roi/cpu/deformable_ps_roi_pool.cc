// DeformablePSRoiPool and its gradient.
#include "cpu/parallel.h"
#include "ops/roi/cpu/averaging.h"

namespace ortops::roi::ORTOPS_ISA {
namespace {

template <class Op>
Grid DeformableGrid(const Op& op) {
  return GridOf(op, op.output_channels, op.group_size[0], op.group_size[1], op.trans ? op.K2 / 2 : 1);
}

// Calls visit(box, class, first), where `first` is the class's first element in a tensor shaped like y.
template <class Visit>
void ForEachClass(const Grid& grid, const PlacedBoxes& boxes, Context& context, const Visit& visit) {
  const int64_t per_class = grid.channels / grid.classes * grid.bins();
  const int64_t boxes_per_task = CeilDiv<int64_t>(1 << 16, per_class * grid.classes + 1);
  ParallelRanges(context, boxes.finite.size(), boxes_per_task, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const PlacedBox& box = boxes.finite[index];
      for (int64_t of_class = 0; of_class < grid.classes; ++of_class) {
        visit(box, of_class, (box.row * grid.classes + of_class) * per_class);
      }
    }
  });
}

void CountSamples(const DeformablePSRoiPool& op, const DeformedTaps& taps, const Grid& grid,
                  const PlacedBoxes& boxes, Context& context) {
  const auto counted = [](const DeformedSamples& samples, int size) {
    int count = 0;
    for (int index = 0; index < samples.count; ++index)
      count += Counts(samples[index], size, samples.kMargin);
    return count;
  };
  const int height = op.H, width = op.W;
  ForEachClass(grid, boxes, context, [&](const PlacedBox& box, int64_t of_class, int64_t first) {
    const DeformedBins down = taps.Bins({box.box.y, grid.rows, height, true});
    const DeformedBins across = taps.Bins({box.box.x, grid.columns, width, false});
    float* counts = op.top_count.as<float>() + first;
    for (int i = 0; i < grid.rows; ++i) {
      for (int j = 0; j < grid.columns; ++j) {
        const auto shift = taps.ShiftOf(box.row, of_class, i * grid.columns + j);
        counts[i * grid.columns + j] =
            counted(down.Shifted(i, shift.y), height) * counted(across.Shifted(j, shift.x), width);
      }
    }
    for (int64_t channel = 1; channel < grid.channels / grid.classes; ++channel) {
      std::copy_n(counts, grid.bins(), counts + channel * grid.bins());
    }
  });
}

// Pools x with slopes in place of weights along one axis, and sums that against dy over each class's
// channels.
void AddShiftGradient(const DeformablePSRoiPoolGrad& op, bool vertical, const Grid& grid,
                      const PlacedBoxes& boxes, Context& context) {
  const Taps held =
      DeformedTaps(op, vertical ? DeformedTaps::Use::kSlopesDown : DeformedTaps::Use::kSlopesAcross);
  const DeformedTaps& taps = std::get<DeformedTaps>(held);
  const Scratch<float> slopes(context, op.dy.size());
  Average(held, grid, boxes, &op.x, slopes.data(), context);
  const int64_t bins = grid.bins(), per_class = grid.channels / grid.classes * bins;
  ForEachClass(grid, boxes, context, [&](const PlacedBox& box, int64_t of_class, int64_t first) {
    const float* HWY_RESTRICT dy = op.dy.as<float>() + first;
    float* sums = slopes.data() + first;
    for (int64_t bin = 0; bin < bins; ++bin) sums[bin] *= dy[bin];
    for (int64_t other = bins; other < per_class; other += bins) {
      for (int64_t bin = 0; bin < bins; ++bin) sums[bin] += sums[other + bin] * dy[other + bin];
    }
    const float factor = op.trans_std * taps.Bins({vertical ? box.box.y : box.box.x, 1, 1, vertical}).length;
    float* dtrans = op.dtrans.as<float>() + vertical * taps.parts();
    for (int64_t bin = 0; bin < bins; ++bin) {
      // The factor may be infinite.
      if (sums[bin] != 0) dtrans[taps.PlaceOf(box.row, of_class, bin)] += sums[bin] * factor;
    }
  });
}

}  // namespace

void Run(const DeformablePSRoiPool& op, Context& context) {
  const PlacedBoxes boxes(op);
  if (op.y.size() == 0) return;
  boxes.FillOtherRows(op.y, kNaN);
  boxes.FillOtherRows(op.top_count, 0.0f);
  const Taps taps = DeformedTaps(op, DeformedTaps::Use::kValues);
  Average(taps, DeformableGrid(op), boxes, &op.x, op.y.as<float>(), context);
  if (op.top_count) CountSamples(op, std::get<DeformedTaps>(taps), DeformableGrid(op), boxes, context);
}

void Run(const DeformablePSRoiPoolGrad& op, Context& context) {
  const PlacedBoxes boxes(op);
  const Grid grid = DeformableGrid(op);
  Spread(DeformedTaps(op, DeformedTaps::Use::kScatter), grid, boxes, op.dy, op.dx, context);
  if (!op.dtrans) return;
  std::fill_n(op.dtrans.as<float>(), op.dtrans.size(), 0.0f);
  boxes.FillOtherRows(op.dtrans, kNaN);
  if (op.dy.size() == 0) return;
  for (bool vertical : {false, true}) AddShiftGradient(op, vertical, grid, boxes, context);
}

}  // namespace ortops::roi::ORTOPS_ISA

// RoiPoolGrad.
#include "ops/roi/cpu/bin_spans.h"

namespace ortops::roi::ORTOPS_ISA {
namespace {

// Neighbouring bins often share a winner, so each addition to a plane waits for the one before.
// Several planes in step hide that wait.
template <int kPlanes, class Index>
void ScatterBox(const float* dy, const Index* places, int64_t bins, float* planes, int64_t cells,
                int64_t row) {
  float nowhere = 0;
  for (int64_t bin = 0; bin < bins; ++bin) {
    float *winners[kPlanes], sums[kPlanes];
    Unrolled<kPlanes>([&](int plane) {
      const int64_t place = places[plane * bins + bin];
      winners[plane] = planes + plane * cells;
      if (HWY_LIKELY(static_cast<uint64_t>(place) < static_cast<uint64_t>(cells))) {
        winners[plane] += place;
      } else {
        if (place != -1)
          Refuse(Text("argmax: row ", row), Text("places from -1 to ", cells - 1), Text(place));
        winners[plane] = &nowhere;
      }
      sums[plane] = *winners[plane] + dy[plane * bins + bin];
    });
    Unrolled<kPlanes>([&](int plane) { *winners[plane] = sums[plane]; });
  }
}

template <class Index>
void ScatterToWinners(const RoiPoolGrad& op, const PlacedBoxes& boxes, const Index* argmax,
                      Context& context) {
  const int64_t bins = op.pooled_height * op.pooled_width, cells = op.H * op.W;
  const int64_t channels_per_task = Lesser<int64_t>(32, 4 * CeilDiv<int64_t>(1 << 14, cells));
  const int64_t blocks = CeilDiv(op.C, channels_per_task);
  const int64_t work_per_task = channels_per_task * (cells / 8 + op.R * bins / op.N) + 1;
  const auto scatter = [&](int64_t task) {
    const int64_t image = task / blocks, first = task % blocks * channels_per_task;
    const int64_t channels = Lesser(channels_per_task, op.C - first);
    float* const planes = op.dx.as<float>() + (image * op.C + first) * cells;
    std::fill_n(planes, channels * cells, 0.0f);
    auto box = std::partition_point(boxes.finite.begin(), boxes.finite.end(),
                                    [&](const PlacedBox& placed) { return placed.image < image; });
    for (; box != boxes.finite.end() && box->image == image; ++box) {
      const int64_t ahead = box + 1 == boxes.finite.end() ? 0 : (box[1].row - box->row) * op.C * bins;
      for (int64_t channel = 0; channel < channels;) {
        const int64_t start = (box->row * op.C + first + channel) * bins,
                      count = channel + 4 <= channels ? 4 : 1;
        const float* dy = op.dy.as<float>() + start;
        for (int64_t index = 0; index < count * bins; index += 8) {
          __builtin_prefetch(argmax + start + ahead + index, 0, 2);
          if (index % 16 == 0) __builtin_prefetch(dy + ahead + index, 0, 2);
        }
        (count == 4 ? ScatterBox<4, Index> : ScatterBox<1, Index>)(dy, argmax + start, bins,
                                                                   planes + channel * cells, cells, box->row);
        channel += count;
      }
    }
  };
  ParallelRanges(context, op.N * blocks, CeilDiv<int64_t>(1 << 14, work_per_task),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t task = begin; task < end; ++task) scatter(task);
                 });
}

}  // namespace

void Run(const RoiPoolGrad& op, Context& context) {
  const PlacedBoxes boxes(op);
  if (op.dx.size() == 0) return;
  if (op.argmax) return ScatterToWinners(op, boxes, op.argmax.as<int64_t>(), context);
  const Scratch<int32_t> argmax(context, op.dy.size());
  PoolBoxes<ArgmaxPooler>(op, boxes, argmax.data(), context);
  ScatterToWinners(op, boxes, argmax.data(), context);
}

}  // namespace ortops::roi::ORTOPS_ISA

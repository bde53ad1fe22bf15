// NhwcElementwise. It gathers a few pixels into their place in `y`, and computes on them while they are in
// L1.
#include "cpu/activation.h"
#include "cpu/parallel.h"
#include "cpu/transpose.h"
#include "ops/nhwc/inputs.h"

namespace ortops::nhwc::ORTOPS_ISA {
namespace {

using convolution::Maps;
using convolution::Source;

constexpr int64_t kElementsPerTask = 1 << 15, kElementsPerRun = 1 << 11;

// Consecutive pixels of one image.
struct PixelRun {
  int64_t image, first, count;
};

void Gather(const Maps& input, const PixelRun& run, float* to) {
  for (const Source& source : input.sources) {
    const float* map =
        source.data + run.image * source.height * source.width * source.all_channels + source.first_channel;
    const int64_t width = input.width, factor = source.upsampling;
    int64_t row = run.first / width, column = run.first % width;
    for (int64_t pixel = 0; pixel < run.count; ++pixel) {
      const int64_t cell = factor == 1 ? run.first + pixel : row / factor * source.width + column / factor;
      const float* from = map + cell * source.all_channels;
      float* place = to + pixel * input.channels;
      ForEachVector(source.channels,
                    [&](int64_t index, auto lanes) { lanes.Store(lanes.Load(from + index), place + index); });
      if (++column == width) column = 0, ++row;
    }
    to += source.channels;
  }
}

void Shuffle(const float* from, int64_t pixels, int64_t channels, int64_t groups, float* to) {
  const int64_t size = channels / groups;
  for (int64_t pixel = 0; pixel < pixels; ++pixel, from += channels, to += channels) {
    int64_t done = 0;
    for (; groups == 2 && done + kLanes <= size; done += kLanes) {
      hn::StoreInterleaved2(hn::LoadU(Floats(), from + done), hn::LoadU(Floats(), from + size + done),
                            Floats(), to + 2 * done);
    }
    TransposeMatrix(from + done, size, to + done * groups, groups, groups, size - done);
  }
}

// `terms` has each channel's factor, and then each channel's bias.
void Compute(const NhwcElementwise& op, const float* terms, const float* from, int64_t first, int64_t count) {
  const int64_t channels = op.y.shape[3], stride = op.residual ? op.residual.shape[3] : 0;
  const float* residual =
      op.residual ? op.residual.as<float>() + first * stride + op.residual_offset : nullptr;
  const bool adds_first = residual && !op.residual_last, adds_last = residual && op.residual_last;
  float* to = op.y.as<float>() + first * channels;
  Activation::Of(op).Dispatch([&](auto activate) {
    for (int64_t pixel = 0; pixel < count; ++pixel) {
      ForEachVector(channels, [=](int64_t index, auto lanes) {
        FloatVector value = hn::MulAdd(lanes.Load(from + pixel * channels + index), lanes.Load(terms + index),
                                       lanes.Load(terms + channels + index));
        if (adds_first) value = hn::Add(value, lanes.Load(residual + pixel * stride + index));
        value = activate(value);
        if (adds_last) value = hn::Add(value, lanes.Load(residual + pixel * stride + index));
        lanes.Store(value, to + pixel * channels + index);
      });
    }
  });
}

void FillTerms(const NhwcElementwise& op, int64_t image, float* terms) {
  const int64_t channels = op.y.shape[3];
  const auto load = [](const Tensor& tensor, int64_t index, auto lanes, float absent) {
    return tensor ? lanes.Load(tensor.as<float>() + index) : Splat(absent);
  };
  ForEachVector(channels, [&](int64_t index, auto lanes) {
    const FloatVector gate = load(op.scale, image * channels + index, lanes, 1);
    lanes.Store(hn::Mul(gate, load(op.factors, index, lanes, 1)), terms + index);
    lanes.Store(load(op.bias, index, lanes, 0), terms + channels + index);
  });
}

}  // namespace

void Run(const NhwcElementwise& op, Context& context) {
  if (op.y.size() == 0) return;
  const Maps input = InputOf(op);
  const Source& only = input.sources[0];
  const int64_t channels = input.channels, pixels = input.height * input.width;
  const bool shuffles = op.shuffle_groups > 1;
  const bool computes = op.factors || op.bias || op.residual || op.scale ||
                        op.activation != NhwcElementwise::Activation::kNone || op.y_scale != 1 ||
                        op.y_shift != 0;
  const bool reads_in_place = computes && !shuffles && only.channels == channels &&
                              only.all_channels == channels && only.upsampling == 1;
  const int64_t run_length = 1 + kElementsPerRun / channels;

  ParallelRanges(context, op.N * pixels, 1 + kElementsPerTask / channels, [&](int64_t begin, int64_t end) {
    const Scratch<float> terms(context, computes ? 2 * channels : 0);
    const Scratch<float> unshuffled(context, shuffles ? run_length * channels : 0);
    for (int64_t first = begin; first < end;) {
      const PixelRun run{first / pixels, first % pixels,
                         Lesser(Lesser(run_length, end - first), pixels - first % pixels)};
      float* y = op.y.as<float>() + first * channels;
      if (!reads_in_place) Gather(input, run, shuffles ? unshuffled.data() : y);
      if (shuffles) Shuffle(unshuffled.data(), run.count, channels, op.shuffle_groups, y);
      if (computes) {
        if (first == begin || run.first == 0) FillTerms(op, run.image, terms.data());
        Compute(op, terms.data(), reads_in_place ? only.data + first * channels : y, first, run.count);
      }
      first += run.count;
    }
  });
}

}  // namespace ortops::nhwc::ORTOPS_ISA

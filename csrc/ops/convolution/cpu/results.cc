#include "ops/convolution/cpu/results.h"

#include "cpu/transpose.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

// A resized residual is gathered in pieces of at most this many pixels and channels.
constexpr int64_t kPiecePixels = 16, kPieceChannels = 128;
constexpr int64_t kNarrowPixels = 96;

// In float32, because that is how ONNX Runtime's Resize finds it.
int64_t Nearest(int64_t position, int64_t size, int64_t source_size) {
  const float scale = static_cast<float>(size) / static_cast<float>(source_size);
  return Lesser(static_cast<int64_t>(static_cast<float>(position) / scale), source_size - 1);
}

}  // namespace

void Results::Store(float* sums, int64_t stride, Pixels pixels, Channels channels) const {
  if (!residual_ && channels.count <= kLanes / 4) {
    for (int64_t at = 0; at < channels.count; ++at)
      StoreNarrow(sums + at, stride, pixels, channels.first + at);
    return;
  }
  if (!resizes()) return StoreRun(sums, stride, pixels, channels, EndingAt(pixels, channels.first));
  HWY_ALIGN float gathered[kPiecePixels * kPieceChannels];
  for (int64_t pixel = 0; pixel < pixels.count; pixel += kPiecePixels) {
    const Pixels run{pixels.first + pixel * pixels.step, Lesser(kPiecePixels, pixels.count - pixel),
                     pixels.step};
    for (int64_t channel = 0; channel < channels.count; channel += kPieceChannels) {
      const Channels part{channels.first + channel, Lesser(kPieceChannels, channels.count - channel)};
      ResizeResidual(run, part, gathered);
      Ending ending = EndingAt(run, part.first);
      ending.residual = gathered;
      ending.residual_stride = kPieceChannels;
      StoreRun(sums + pixel * stride + channel, stride, run, part, ending);
    }
  }
}

void Results::ResizeResidual(Pixels pixels, Channels channels, float* to) const {
  for (int64_t index = 0; index < pixels.count; ++index, to += kPieceChannels) {
    const int64_t pixel = pixels.first + index * pixels.step, line = pixel / width_;
    const int64_t row =
        line / height_ * residual_height_ + Nearest(line % height_, height_, residual_height_);
    const int64_t source = row * residual_width_ + Nearest(pixel % width_, width_, residual_width_);
    const float* from = residual_ + source * residual_stride_ + channels.first;
    ForEachVector(channels.count,
                  [&](int64_t at, auto lanes) { hn::Store(lanes.Load(from + at), Floats(), to + at); });
  }
}

HWY_FLATTEN void Results::StoreRun(float* sums, int64_t stride, Pixels pixels, Channels channels,
                                   const Ending& given) const {
  Ending ending = given;  // A local, which the compiler knows that no store changes.
  if (channels_first_) {
    ending.output = sums;
    ending.output_stride = stride;
  }
  activation_.Dispatch([&](auto activate) {
    for (int64_t pixel = 0; pixel < pixels.count; ++pixel) {
      ForEachVector(channels.count, [&](int64_t at, auto lanes) {
        FloatVector value[1][1] = {{hn::LoadU(Floats(), sums + pixel * stride + at)}};
        ending.Finish(value, pixel, at, lanes, [&](const auto& loop) { loop(activate); });
      });
    }
  });
  if (channels_first_) StorePlanes(sums, stride, pixels, channels);
}

// One channel, with vectors across the pixels, for results whose channels would leave most lanes empty.
HWY_FLATTEN void Results::StoreNarrow(const float* sums, int64_t stride, Pixels pixels,
                                      int64_t channel) const {
  const FloatVector bias = Splat(bias_ ? bias_[channel] : 0);
  for (int64_t done = 0; done < pixels.count; done += kNarrowPixels) {
    const Pixels run{pixels.first + done * pixels.step, Lesser(kNarrowPixels, pixels.count - done),
                     pixels.step};
    HWY_ALIGN float values[kNarrowPixels] = {};
    for (int64_t at = 0; at < run.count; ++at) values[at] = sums[(done + at) * stride];
    activation_.Dispatch([&](auto activate) {
      for (int64_t at = 0; at < run.count; at += kLanes) {
        hn::Store(activate(hn::Add(hn::Load(Floats(), values + at), bias)), Floats(), values + at);
      }
    });
    if (channels_first_) {
      StorePlanes(values, 1, run, {channel, 1});
    } else {
      for (int64_t at = 0; at < run.count; ++at)
        y_[(run.first + at * run.step) * channels_ + channel] = values[at];
    }
  }
}

HWY_NOINLINE void Results::StorePlanes(const float* values, int64_t stride, Pixels pixels,
                                       Channels channels) const {
  const int64_t plane = height_ * width_;
  for (int64_t done = 0, count = 0; done < pixels.count; done += count) {
    const int64_t pixel = pixels.first + done * pixels.step, within = pixel % plane;
    count = Lesser(pixels.count - done, CeilDiv(plane - within, pixels.step));
    const float* from = values + done * stride;
    float* to = y_ + (pixel / plane * channels_ + channels.first) * plane + within;
    if (pixels.step == 1) {
      TransposeMatrix(from, stride, to, plane, count, channels.count);
      continue;
    }
    for (int64_t channel = 0; channel < channels.count; ++channel) {
      for (int64_t at = 0; at < count; ++at)
        to[channel * plane + at * pixels.step] = from[at * stride + channel];
    }
  }
}

}  // namespace ortops::convolution::ORTOPS_ISA

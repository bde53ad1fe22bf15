// The last step of every algorithm: from plain sums to the node's output.
#pragma once

#include "ops/convolution/cpu/matrix.h"
#include "ops/convolution/geometry.h"

namespace ortops::convolution::ORTOPS_ISA {

// Output pixels, counted through all images.
struct Pixels {
  int64_t first, count, step = 1;
};

struct Channels {
  int64_t first, count;
};

class Results {
 public:
  template <class Op>
  Results(const Op& op, const Window& window) : Results(op, window.rows.outputs, window.columns.outputs) {
    channels_first_ = op.y_layout == Op::YLayout::kNchw;
    channels_ = op.y.shape[channels_first_ ? 1 : 3];
    if (!residual_) return;
    residual_ += op.residual_offset;
    residual_height_ = op.residual.shape[1];
    residual_width_ = op.residual.shape[2];
    residual_stride_ = op.residual.shape[3];
  }

  // The rows of a matrix product count as one row of pixels.
  Results(const FusedLinear& op, int64_t rows) : Results(op, 1, rows) {
    channels_ = residual_stride_ = op.y.size() / rows;
  }

  // Adds the bias and the residual, activates and stores. `sums` has a row for each pixel, which may be read
  // up to a whole vector and is overwritten.
  void Store(float* sums, int64_t stride, Pixels pixels, Channels channels) const;

  // It lacks the output where that is channels-first, and the residual where that is resized.
  Ending EndingAt(Pixels pixels, int64_t channel) const {
    return {activation_,
            bias_ ? bias_ + channel : nullptr,
            residual_ && !resizes() ? residual_ + pixels.first * residual_stride_ + channel : nullptr,
            pixels.step * residual_stride_,
            residual_last_,
            channels_first_ ? nullptr : y_ + pixels.first * channels_ + channel,
            pixels.step * channels_};
  }

  // Whether a kernel may use `Ending::FinishTile` in the place of `Store`.
  bool ends_in_tiles() const { return !channels_first_ && !resizes() && activation_.is_cheap(); }

 private:
  template <class Op>
  Results(const Op& op, int64_t height, int64_t width)
      : y_(op.y.template as<float>()),
        bias_(op.bias.template as<float>()),
        residual_(op.residual.template as<float>()),
        height_(height),
        width_(width),
        residual_height_(height),
        residual_width_(width),
        activation_(Activation::Of(op)),
        residual_last_(op.residual_last) {}

  bool resizes() const { return residual_height_ != height_ || residual_width_ != width_; }
  void ResizeResidual(Pixels pixels, Channels channels, float* to) const;
  void StoreRun(float* sums, int64_t stride, Pixels pixels, Channels channels, const Ending& ending) const;
  void StoreNarrow(const float* sums, int64_t stride, Pixels pixels, int64_t channel) const;
  void StorePlanes(const float* values, int64_t stride, Pixels pixels, Channels channels) const;

  float* y_;
  const float *bias_, *residual_;
  int64_t height_, width_, channels_ = 0;
  int64_t residual_height_, residual_width_, residual_stride_ = 0;
  Activation activation_;
  bool residual_last_, channels_first_ = false;
};

}  // namespace ortops::convolution::ORTOPS_ISA

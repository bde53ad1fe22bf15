// Weights in the order that the kernels read them.
#pragma once

#include <memory>

#include "ops/convolution/cpu/matrix.h"

namespace ortops::convolution::ORTOPS_ISA {

// A node's weights as they lie in the model. A filter makes one output channel; `filters` and `channels`
// count within a group. The taps of a filter's channel are adjacent.
struct Filters {
  const Tensor &w, &scale;
  int64_t groups, filters, channels, taps;
  int64_t filter_stride, channel_stride;

  bool is_depthwise() const { return filters == 1 && channels == 1 && groups > 1; }
};

// The filters of `Conv` and `DeformConv`.
template <class Op>
Filters FiltersOf(const Op& op) {
  const Dims& shape = op.w.shape;
  const int64_t taps = shape.Product(2, 4);
  return {op.w, op.w_scale, op.group, shape[0] / op.group, shape[1], taps, shape.Product(1, 4), taps};
}

// For each group a matrix, with a row for each tap and channel and a column for each filter. Depthwise
// weights are one plain matrix, with a row for each tap and a column for each group.
class PackedWeights {
 public:
  enum class Form { kPanels, kDepthwise };

  PackedWeights(const Filters& filters, Form form);

  // Gives null unless the weights are constant. Nodes with the same weights, as the heads of a feature
  // pyramid have, get the same copy.
  static std::shared_ptr<const PackedWeights> OfConstants(const Filters& filters, Form form = Form::kPanels);

  // What `Prepare` left in `prepared`, or else a copy for this run.
  static std::shared_ptr<const PackedWeights> ForRun(const std::shared_ptr<const void>& prepared,
                                                     const Filters& filters, Form form = Form::kPanels);

  Panels Group(int64_t group) const {
    const int64_t columns = WholeVectors(filters);
    return {data() + group * columns * taps * channels, taps * channels, columns};
  }
  const float* data() const { return data_.get(); }

  const int64_t groups, filters, channels, taps;

 private:
  bool Equals(const PackedWeights& other) const;

  int64_t size_;
  std::unique_ptr<float, void (*)(void*)> data_;
};

}  // namespace ortops::convolution::ORTOPS_ISA

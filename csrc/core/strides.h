// Maps the elements of one dense tensor to places in another: a window in it, or a broadcast of it.
#pragma once

#include "core/host_device.h"
#include "core/tensor.h"

namespace ortops {

// Axis 0 is the innermost. Axes that can be walked as one are merged.
struct Strides {
  int rank = 1;
  int64_t sizes[kMaxRank + 1] = {1, 1, 1};
  int64_t steps[kMaxRank + 1] = {1};

  void AddOuterAxis(int64_t size, int64_t step) {
    if (size == 1) return;
    if (step == sizes[rank - 1] * steps[rank - 1]) {
      sizes[rank - 1] *= size;
    } else {
      sizes[rank] = size;
      steps[rank++] = step;
    }
  }

  int64_t count() const {
    int64_t product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= sizes[axis];
    return product;
  }
};

// A set of axes, one bit each.
struct AxisSet {
  uint32_t bits = 0;
  bool contains(int axis) const { return (bits >> axis) & 1; }
};

// Where each element of `shape` is found in the tensor that lacks the `missing` axes. `steps[0]` is 0 or 1.
inline Strides BroadcastStrides(const Dims& shape, AxisSet missing) {
  Strides strides;
  int64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (strides.count() == 1) strides.steps[0] = !missing.contains(axis);
    strides.AddOuterAxis(shape[axis], missing.contains(axis) ? 0 : step);
    if (!missing.contains(axis)) step *= shape[axis];
  }
  return strides;
}

}  // namespace ortops

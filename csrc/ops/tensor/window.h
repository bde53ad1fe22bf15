// The window of CropTensor and its gradient.
#pragma once

#include "core/strides.h"
#include "generated/tensor.h"

namespace ortops::tensor {

struct Window {
  Dims shape, offsets;
};

// Refuses a window that is not inside x.
Window WindowOf(const CropTensor& op);
Window WindowOf(const CropTensorGrad& op);

// Where each byte of a window that is not empty lies in the whole tensor, counting from `start`.
struct WindowBytes {
  WindowBytes(const Tensor& whole, const Window& window);

  int64_t start = 0;
  Strides strides;
};

}  // namespace ortops::tensor

// The shapes that patterns cannot describe. ortops/shapes/nhwc.py has the same on symbolic sizes.
#include "ops/nhwc/inputs.h"

namespace ortops::nhwc {

void NhwcElementwise::ApplyShapeRule() {
  const convolution::Maps input = InputOf(*this);
  if (C >= 0 && C != input.channels) Refuse("x", Text(C, " channels"), input.channels);
  if (input.channels % shuffle_groups) {
    Refuse("shuffle_groups", Text("a divisor of ", input.channels, " channels"), shuffle_groups);
  }
  y.shape = {N, input.height, input.width, input.channels};
  if (!residual) return;
  if (residual.shape[1] != input.height || residual.shape[2] != input.width) {
    Refuse("residual", Text("maps of size ", Dims{input.height, input.width}), residual);
  }
  if (residual.shape[3] - residual_offset < input.channels) {
    Refuse("residual", Text(input.channels, " channels from residual_offset on"), residual);
  }
}

void NhwcResize::ApplyShapeRule() {
  const int64_t height = size.as<int64_t>()[0], width = size.as<int64_t>()[1];
  if (std::min(height, width) < 1 || std::max(height, width) > 1 << 24) {
    Refuse("size", "a height and a width from 1 to 2^24", Dims{height, width});
  }
  y.shape = {N, height, width, C};
}

}  // namespace ortops::nhwc

// What NhwcElementwise reads. Its shape rule and its kernel share it.
#pragma once

#include "generated/nhwc.h"
#include "ops/convolution/sources.h"

namespace ortops::nhwc {

inline convolution::Maps InputOf(const NhwcElementwise& op) {
  return convolution::Join(op.N, convolution::SourcesOf(op, false), false);
}

}  // namespace ortops::nhwc

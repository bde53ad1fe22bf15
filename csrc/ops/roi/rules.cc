// The shapes that patterns cannot describe.
#include "generated/roi.h"

namespace ortops::roi {

void NhwcRoiAlign::ApplyShapeRule() {
  y.shape = y_layout == YLayout::kNhwc ? Dims{R, pooled_height, pooled_width, C}
                                       : Dims{R, C, pooled_height, pooled_width};
}

}  // namespace ortops::roi

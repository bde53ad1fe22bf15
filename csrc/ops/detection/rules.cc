// The shapes that patterns cannot describe.
#include "generated/detection.h"

namespace ortops::detection {

void MultiClassNms::ApplyShapeRule() { counts.shape = {rois_num ? N : A}; }

}  // namespace ortops::detection

// The shapes that patterns cannot describe.
#include "generated/detection.h"

namespace ortops::detection {

void MultiClassNms::ApplyShapeRule() { counts.shape = {rois_num ? N : A}; }

void PaddedMultiClassNms::ApplyShapeRule() {
  const int64_t images = rois_num ? N : A;
  counts.shape = {images};
  detections.shape = {images, keep_top_k, 6};
  index.shape = {images, keep_top_k, 1};
}

}  // namespace ortops::detection

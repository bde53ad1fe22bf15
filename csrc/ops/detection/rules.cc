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

void LongTopK::ApplyShapeRule() {
  const int64_t length = S[S.size() - 1], wanted = *k.as<int64_t>();
  if (wanted < 0 || wanted > length) Refuse("k", Text("a number from 0 to ", length), wanted);
  values.shape = S;
  values.shape[S.size() - 1] = wanted;
  indices.shape = values.shape;
}

}  // namespace ortops::detection

// MultiClassNms and its padded form.
#include "cpu/counts.h"
#include "ops/detection/cpu/by_class.h"

namespace ortops::detection::ORTOPS_ISA {
namespace {

template <class Op>
std::vector<Part> OwnBoxParts(const Op& op) {
  CheckCounts(op.rois_num.template as<int32_t>(), op.N, op.A);
  std::vector<Part> parts;
  int64_t first = 0;
  for (int64_t image = 0; image < op.N; ++image) {
    const int rows = op.rois_num.template as<int32_t>()[image];
    if (rows > 0 && op.B > 0) {
      const int classes = op.B, first_box = first * classes;
      ScoreTable table{op.scores.template as<float>() + first_box, rows, classes};
      if (0 <= op.background_label && op.background_label < classes) {
        table.skip_begin = op.background_label;
        table.skip_end = table.skip_begin + 1;
      }
      parts.push_back({image, table, 0, classes, rows, first_box, classes, 1});
    }
    first += rows;
  }
  return parts;
}

template <class Op>
void SuppressByClass(const Op& op, Context& context) {
  const Selection selection = MultiClassSelection(op);
  const auto find = [&](const Part& part) {
    Detections kept;
    VisitCandidates(
        part, selection, Suppressor(selection.rule), [&](Suppressor& rivals, Detection candidate) {
          if (rivals.Keeps(PaddleBox(op.boxes.template as<Corners>()[candidate.box], selection.rule.extra))) {
            kept.push_back(candidate);
          }
          return static_cast<int>(kept.size()) < selection.most_kept;
        });
    return kept;
  };
  Detect(op, context, op.rois_num ? OwnBoxParts(op) : SharedBoxParts(op), find, [&](Detections& image) {
    if (op.rois_num) SortBy(image, [](const Detection& detection) { return detection.box; });
    SortByLabel(image);
  });
}

}  // namespace

void Run(const MultiClassNms& op, Context& context) { SuppressByClass(op, context); }
void Run(const PaddedMultiClassNms& op, Context& context) { SuppressByClass(op, context); }

}  // namespace ortops::detection::ORTOPS_ISA

// What MultiClassNms and MatrixNms share: both suppress within each class.
//
// Only an image's best keep_top_k detections matter. Its candidates are therefore visited by falling score
// across all classes, which ends as soon as those are known.
#pragma once

#include <algorithm>

#include "cpu/parallel.h"
#include "ops/detection/cpu/ranking.h"
#include "ops/detection/cpu/suppression.h"
#include "ops/detection/settings.h"

namespace ortops::detection::ORTOPS_ISA {

struct Detection {
  int label;
  int box;  // Its row in boxes.reshape(-1, 4).
  float score;
};

using Detections = std::vector<Detection>;

// One task: some classes of one image.
struct Part {
  int64_t image;
  ScoreTable scores;
  int first_label, classes;
  int boxes, first_box, box_step, class_step;
};

// Without keep_top_k the classes are independent, and each is a task.
template <class Op>
std::vector<Part> SharedBoxParts(const Op& op) {
  std::vector<Part> parts;
  if (op.scores.size() == 0) return parts;
  const int classes = op.scores.shape[1], boxes = op.scores.shape[2];
  const int together = op.keep_top_k < 0 ? 1 : classes;
  for (int64_t image = 0; image < op.scores.shape[0]; ++image) {
    for (int label = 0; label < classes; label += together) {
      ScoreTable table{op.scores.template as<float>() + (image * classes + label) * boxes, 1,
                       together * boxes};
      if (const int64_t background = op.background_label - label; 0 <= background && background < together) {
        table.skip_begin = background * boxes;
        table.skip_end = table.skip_begin + boxes;
      }
      parts.push_back({image, table, label, together, boxes, static_cast<int>(image * boxes), 1, 0});
    }
  }
  return parts;
}

// Calls visit(the class's state, candidate) by falling score, until it returns false.
template <class State, class Visit>
void VisitCandidates(const Part& part, const Selection& selection, const State& fresh, const Visit& visit) {
  const int64_t classes = part.classes - (part.scores.skip_end > 0);
  int64_t remaining = classes * selection.most_candidates;
  Ranking ranking(part.scores, selection.candidates, classes == 1 ? selection.most_candidates : kNoLimit,
                  Lesser(remaining, 8 * int64_t{selection.most_kept}));
  std::vector<std::pair<int, State>> states(part.classes, {0, fresh});
  for (Key key; remaining > 0 && ranking.Next(key);) {
    const int label = PositionOf(key) / part.boxes, box = PositionOf(key) % part.boxes;
    auto& [seen, state] = states[label];
    if (seen == selection.most_candidates) continue;
    ++seen;
    --remaining;
    const int row = part.first_box + box * part.box_step + label * part.class_step;
    if (!visit(state, Detection{part.first_label + label, row, ScoreOf(key)})) return;
  }
}

// Sorts by `key_of`, a 32-bit number, keeping the order of equals.
template <class KeyFunction>
void SortBy(Detections& detections, const KeyFunction& key_of) {
  std::vector<Key> keys(detections.size());
  for (size_t at = 0; at < keys.size(); ++at) keys[at] = static_cast<Key>(key_of(detections[at])) << 32 | at;
  if (std::is_sorted(keys.begin(), keys.end())) return;
  SortKeys(keys.data(), keys.size());
  Detections sorted(keys.size());
  for (size_t at = 0; at < keys.size(); ++at) sorted[at] = detections[PositionOf(keys[at])];
  detections.swap(sorted);
}

inline void SortByLabel(Detections& detections) {
  SortBy(detections, [](const Detection& detection) { return detection.label; });
}

// Runs find(part) for each part and arrange(detections) for each image, and writes the outputs.
template <class Op, class Find, class Arrange>
void Detect(const Op& op, Context& context, const std::vector<Part>& parts, const Find& find,
            const Arrange& arrange) {
  std::vector<Detections> found(parts.size()), images(op.counts.size());
  if (op.keep_top_k != 0)
    ParallelFor(context, parts.size(), [&](int64_t at) { found[at] = find(parts[at]); });
  for (size_t at = 0; at < parts.size(); ++at) {
    Detections& image = images[parts[at].image];
    image.insert(image.end(), found[at].begin(), found[at].end());
  }
  int64_t total = 0;
  int32_t* counts = op.counts.template as<int32_t>();
  for (Detections& image : images) {
    arrange(image);
    *counts++ = image.size();
    total += image.size();
  }
  float* rows =
      (kIsPadded<Op> ? op.detections : context.Allocate(op.detections, {total, 6})).template as<float>();
  int32_t* index = (kIsPadded<Op> ? op.index : context.Allocate(op.index, {total, 1})).template as<int32_t>();
  for (const Detections& image : images) {
    for (const Detection& detection : image) {
      *rows++ = detection.label;
      *rows++ = detection.score;
      rows = std::copy_n(op.boxes.template as<float>() + 4 * int64_t{detection.box}, 4, rows);
      if (index) *index++ = detection.box;
    }
    for (int64_t row = image.size(); kIsPadded<Op> && row < op.keep_top_k; ++row) {
      *rows++ = -1;
      rows = std::fill_n(rows, 5, 0.0f);
      if (index) *index++ = -1;
    }
  }
}

}  // namespace ortops::detection::ORTOPS_ISA

// MultiClassNms and MatrixNms.
//
// Only an image's best keep_top_k detections matter. Its candidates are therefore visited by falling score
// across all classes, which ends as soon as those are known.
#include <algorithm>
#include <queue>

#include "cpu/counts.h"
#include "cpu/parallel.h"
#include "ops/detection/ranking.h"
#include "ops/detection/settings.h"
#include "ops/detection/suppression.h"

namespace ortops::ORTOPS_ISA {
namespace {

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

std::vector<Part> OwnBoxParts(const MultiClassNms& op) {
  CheckCounts(op.rois_num.as<int32_t>(), op.N, op.A);
  std::vector<Part> parts;
  int64_t first = 0;
  for (int64_t image = 0; image < op.N; ++image) {
    const int rows = op.rois_num.as<int32_t>()[image];
    if (rows > 0 && op.B > 0) {
      const int classes = op.B, first_box = first * classes;
      ScoreTable table{op.scores.as<float>() + first_box, rows, classes};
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

void SortByLabel(Detections& detections) {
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
  float* rows = context.Allocate(op.detections, {total, 6}).template as<float>();
  int32_t* index = context.Allocate(op.index, {total, 1}).template as<int32_t>();
  for (const Detections& image : images) {
    for (const Detection& detection : image) {
      *rows++ = detection.label;
      *rows++ = detection.score;
      rows = std::copy_n(op.boxes.template as<float>() + 4 * int64_t{detection.box}, 4, rows);
      if (index) *index++ = detection.box;
    }
  }
}

// Matrix NMS within a class, among candidates that are offered best first.
class Decay {
 public:
  float Next(const MatrixNms& op, const SizedBox& box, float extra) {
    const Floats d;
    const hn::Repartition<double, Floats> wide;
    const auto lesser = [](auto least, auto next) {
      return hn::IfThenElse(hn::Lt(next, least), next, least);
    };
    auto worst = hn::Zero(d), exponent = hn::Zero(d);
    const auto one = hn::Set(wide, 1.0);
    auto ratio = one;
    earlier_.AnyOverlaps(box, extra, [&](int first, FloatVector overlaps) {
      worst = hn::IfThenElse(hn::Gt(overlaps, worst), overlaps, worst);
      const auto theirs = hn::LoadU(d, &worst_[first]);
      if (op.use_gaussian) {
        const auto gap = hn::Sub(hn::Mul(theirs, theirs), hn::Mul(overlaps, overlaps));
        exponent = lesser(exponent, hn::Mul(gap, hn::Set(d, op.gaussian_sigma)));
      } else {
        const auto linear = [&](auto overlap, auto other) {
          return hn::Div(hn::Sub(one, overlap), hn::Sub(one, other));
        };
        ratio = lesser(ratio, linear(hn::PromoteLowerTo(wide, overlaps), hn::PromoteLowerTo(wide, theirs)));
        ratio = lesser(ratio, linear(hn::PromoteUpperTo(wide, overlaps), hn::PromoteUpperTo(wide, theirs)));
      }
      return false;
    });
    if (earlier_.size() % kLanes == 0) worst_.resize(earlier_.size() + kLanes, NAN);
    worst_[earlier_.size()] = hn::ReduceMax(d, worst);
    earlier_.Add(box);
    return op.use_gaussian ? Exp(hn::ReduceMin(d, exponent)) : static_cast<float>(hn::ReduceMin(wide, ratio));
  }

 private:
  BoxList earlier_;
  std::vector<float> worst_;  // Padded with NaN, which the searches pass over.
};

}  // namespace

void Run(const MultiClassNms& op, Context& context) {
  const Selection selection = SelectionOf(op);
  const auto find = [&](const Part& part) {
    Detections kept;
    VisitCandidates(
        part, selection, Suppressor(selection.rule), [&](Suppressor& rivals, Detection candidate) {
          if (rivals.Keeps(PaddleBox(op.boxes.as<Corners>()[candidate.box], selection.rule.extra))) {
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

void Run(const MatrixNms& op, Context& context) {
  const Selection selection = SelectionOf(op);
  const size_t most = selection.most_kept;
  // A positive score can only fall, so one below the best keep_top_k so far ends the search.
  const bool ends_early = op.keep_top_k >= 0 && op.score_threshold >= 0;
  const auto find = [&](const Part& part) {
    Detections kept;
    std::priority_queue<float, std::vector<float>, std::greater<>> best;
    VisitCandidates(part, selection, Decay(), [&](Decay& decay, Detection candidate) {
      if (best.size() == most && candidate.score < best.top()) return false;
      const float extra = selection.rule.extra;
      candidate.score *= decay.Next(op, PaddleBox(op.boxes.as<Corners>()[candidate.box], extra), extra);
      if (!(candidate.score > op.post_threshold)) return true;
      if (best.size() == most && candidate.score < best.top()) return true;
      kept.push_back(candidate);
      if (ends_early) best.push(candidate.score);
      if (best.size() > most) best.pop();
      return true;
    });
    return kept;
  };
  Detect(op, context, SharedBoxParts(op), find, [&](Detections& image) {
    SortByLabel(image);
    SortBy(image, [](const Detection& detection) { return KeyOf(detection.score, 0) >> 32; });
    image.resize(Lesser(image.size(), most));
  });
}

}  // namespace ortops::ORTOPS_ISA

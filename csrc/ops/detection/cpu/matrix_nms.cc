// MatrixNms and its padded form.
#include <queue>

#include "ops/detection/cpu/by_class.h"

namespace ortops::detection::ORTOPS_ISA {
namespace {

// Matrix NMS within a class, among candidates that are offered best first.
class Decay {
 public:
  template <class Op>
  float Next(const Op& op, const SizedBox& box, float extra) {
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

template <class Op>
void DecayByClass(const Op& op, Context& context) {
  const Selection selection = MatrixSelection(op);
  const size_t most = selection.most_kept;
  // A positive score can only fall, so one below the best keep_top_k so far ends the search.
  const bool ends_early = op.keep_top_k >= 0 && op.score_threshold >= 0;
  const auto find = [&](const Part& part) {
    Detections kept;
    std::priority_queue<float, std::vector<float>, std::greater<>> best;
    VisitCandidates(part, selection, Decay(), [&](Decay& decay, Detection candidate) {
      if (best.size() == most && candidate.score < best.top()) return false;
      const float extra = selection.rule.extra;
      candidate.score *=
          decay.Next(op, PaddleBox(op.boxes.template as<Corners>()[candidate.box], extra), extra);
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

}  // namespace

void Run(const MatrixNms& op, Context& context) { DecayByClass(op, context); }
void Run(const PaddedMatrixNms& op, Context& context) { DecayByClass(op, context); }

}  // namespace ortops::detection::ORTOPS_ISA

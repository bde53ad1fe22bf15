// GenerateProposals and its padded form. Anchors are decoded only as suppression asks for them.
#include "cpu/parallel.h"
#include "ops/detection/cpu/ranking.h"
#include "ops/detection/cpu/suppression.h"
#include "ops/detection/settings.h"

namespace ortops::detection::ORTOPS_ISA {
namespace {

struct Proposal {
  Corners box;
  float score;
};

// A candidate's inputs lie in six cache lines. Reading a batch before using any lets those misses overlap.
constexpr int kBatch = 32;

struct Anchor {
  Corners box;
  float moves[4];
  float score;
};

template <class Op>
Anchor ReadAnchor(const Op& op, int64_t image, Key key) {
  const uint32_t row = PositionOf(key), kinds = op.A;
  const int64_t places = op.H * op.W;
  const float* deltas =
      op.deltas.template as<float>() + (image * kinds + row % kinds) * 4 * places + row / kinds;
  Anchor anchor{op.anchors.template as<Corners>()[row], {}, ScoreOf(key)};
  for (int part = 0; part < 4; ++part) {
    const float variance = op.variances ? op.variances.template as<float>()[4 * int64_t{row} + part] : 1;
    anchor.moves[part] = variance * deltas[part * places];
  }
  return anchor;
}

template <class Op>
std::vector<Proposal> Propose(const Op& op, int64_t image) {
  const Selection selection = ProposalSelection(op);
  const ProposalRule rule = ProposalRuleOf(op);
  const int kinds = op.A, places = op.H * op.W;
  const float* size = op.im_shape.template as<float>() + 2 * image;
  Ranking ranking({op.scores.template as<float>() + image * kinds * places, kinds, places},
                  selection.candidates, selection.most_candidates, 4 * int64_t{selection.most_kept});
  Suppressor rivals(selection.rule);
  std::vector<Proposal> kept;
  for (int count = kBatch; count == kBatch;) {
    Anchor anchors[kBatch];
    count = 0;
    for (Key key; count < kBatch && ranking.Next(key);) anchors[count++] = ReadAnchor(op, image, key);
    for (int at = 0; at < count; ++at) {
      Corners box;
      if (!rule.Propose(anchors[at].box, anchors[at].moves, size[0], size[1], box)) continue;
      if (op.nms_threshold > 0 && !rivals.Keeps(PaddleBox(box, rule.extra))) continue;
      kept.push_back({box, anchors[at].score});
      if (static_cast<int>(kept.size()) == selection.most_kept) return kept;
    }
  }
  return kept;
}

template <class Op>
void ProposeForImages(const Op& op, Context& context) {
  std::vector<std::vector<Proposal>> images(op.N);
  if (op.scores.size() > 0)
    ParallelFor(context, op.N, [&](int64_t image) { images[image] = Propose(op, image); });
  int64_t total = 0;
  for (int64_t image = 0; image < op.N; ++image)
    total += op.rois_num.template as<int32_t>()[image] = images[image].size();
  Corners* boxes = (kIsPadded<Op> ? op.rois : context.Allocate(op.rois, {total, 4})).template as<Corners>();
  float* scores =
      (kIsPadded<Op> ? op.roi_scores : context.Allocate(op.roi_scores, {total, 1})).template as<float>();
  for (auto& proposals : images) {
    if (kIsPadded<Op>) proposals.resize(op.post_nms_top_n);
    for (const Proposal& proposal : proposals) {
      *boxes++ = proposal.box;
      *scores++ = proposal.score;
    }
  }
}

}  // namespace

void Run(const GenerateProposals& op, Context& context) { ProposeForImages(op, context); }
void Run(const PaddedGenerateProposals& op, Context& context) { ProposeForImages(op, context); }

}  // namespace ortops::detection::ORTOPS_ISA

// GenerateProposals and its padded form. Anchors are decoded as suppression asks for them, and the survivors
// once more for output.
#include "ops/detection/cuda/suppression.h"

namespace ortops::detection::cuda {
namespace {

struct AnchorLists {
  AnyFloats scores, deltas, im_shape, anchors, variances;
  ProposalRule rule;
  bool suppresses;  // If not, each box is a group of its own.
  int64_t count, capacity;
  uint32_t kinds, places;

  struct List {
    const AnchorLists& all;
    int64_t image, size, first_slot;

    __device__ float Score(int64_t index) const { return all.scores[image * size + index]; }
    __device__ uint32_t Position(uint32_t index) const {
      return index % all.places * all.kinds + index / all.places;
    }

    __device__ bool Read(uint32_t row, Rival& rival) const {
      const int64_t first = (image * all.kinds + row % all.kinds) * 4 * all.places + row / all.kinds;
      float moves[4];
      for (int64_t part = 0; part < 4; ++part) {
        moves[part] = (all.variances.data ? all.variances[4 * int64_t{row} + part] : 1) *
                      all.deltas[first + part * all.places];
      }
      Corners box;
      const float height = all.im_shape[2 * image], width = all.im_shape[2 * image + 1];
      const bool usable = all.rule.Propose(BoxAt(all.anchors, row), moves, height, width, box);
      rival = {PaddleBox(box, all.rule.extra), all.suppresses ? 0 : row};
      return usable;
    }
  };

  __device__ List operator[](int64_t image) const { return {*this, image, kinds * places, image * capacity}; }
};

// Without `starts`, each image is padded to `rows`. The grid's second axis shares out an image's rows.
__global__ void WriteProposals(const __grid_constant__ AnchorLists lists, Survivors survivors,
                               const int64_t* starts, int64_t rows, AnyFloats rois, AnyFloats scores) {
  for (const int64_t image : ItemsOfBlock(lists.count)) {
    const AnchorLists::List list = lists[image];
    const int64_t count = survivors.counts[image], first = starts ? starts[image] : image * rows;
    for (int64_t at = blockIdx.y * blockDim.x + threadIdx.x; at < (starts ? count : rows);
         at += gridDim.y * blockDim.x) {
      const Key key = at < count ? survivors.slots[list.first_slot + at] : kNoKey;
      Rival proposal{};
      if (key != kNoKey) list.Read(PositionOf(key), proposal);
      SetBox(rois, 4 * (first + at), proposal.box);
      scores.Set(first + at, key != kNoKey ? ScoreOf(key) : 0);
    }
  }
}

template <class Op>
void ProposeForImages(const Op& op, Context& context) {
  const Selection selection = ProposalSelection(op);
  const int64_t size = op.A * op.H * op.W, capacity = CapacityOf(selection, size);
  const AnchorLists lists{op.scores,
                          op.deltas,
                          op.im_shape,
                          op.anchors,
                          op.variances,
                          ProposalRuleOf(op),
                          op.nms_threshold > 0,
                          op.N,
                          capacity,
                          static_cast<uint32_t>(op.A),
                          static_cast<uint32_t>(op.H * op.W)};
  const Scratch<Key> slots(context, op.N * capacity);
  const Survivors survivors{slots.data(), op.rois_num.template as<int>()};
  LaunchSuppress(context, lists, selection, size, survivors);
  Grid grid = ListGrid(op.N);
  grid.blocks.y = Greater(BlocksFor(capacity, grid.threads.x), 1u);
  if constexpr (kIsPadded<Op>) {
    Launch(context, WriteProposals, grid, lists, survivors, nullptr, op.post_nms_top_n, op.rois,
           op.roi_scores);
  } else {
    const Scratch<int64_t> starts(context, op.N + 1);
    LaunchRunningSum(context, survivors.counts, op.N, starts.data());
    const int64_t total = Download(context, &starts[op.N]);
    Launch(context, WriteProposals, grid, lists, survivors, starts.data(), 0,
           context.Allocate(op.rois, {total, 4}), context.Allocate(op.roi_scores, {total, 1}));
  }
}

}  // namespace

void Run(const GenerateProposals& op, Context& context) { ProposeForImages(op, context); }
void Run(const PaddedGenerateProposals& op, Context& context) { ProposeForImages(op, context); }

}  // namespace ortops::detection::cuda

// MatrixNms and its padded form.
#include "ops/detection/cuda/by_class.h"

namespace ortops::detection::cuda {
namespace {

// A candidate of MatrixNms.
struct Decayed {
  SizedBox box;
  float worst;
  Key key;  // With the new score; kNoKey if that is too low.
};

struct DecayRule {
  float post_threshold, sigma;
  bool gaussian;
};

__device__ float DecayOf(const SizedBox& box, const Decayed* earlier, int count, float extra,
                         DecayRule rule) {
  float exponent = 0;
  double ratio = 1;
  for (int rank = 0; rank < count; ++rank) {
    const float overlap = Overlap(box, earlier[rank].box, extra), worst = earlier[rank].worst;
    if (rule.gaussian) {
      exponent = fminf(exponent, (worst * worst - overlap * overlap) * rule.sigma);
    } else if (overlap > worst || worst > 1) {  // Else the ratio is at least 1, and float64 is slow.
      ratio = fmin(ratio, (1.0 - overlap) / (1.0 - worst));
    }
  }
  return rule.gaussian ? Exp(exponent) : static_cast<float>(ratio);
}

// Sorts by counting, which costs less than the decays did. Gives how many keys were stored.
__device__ int StoreBest(const Decayed* decayed, int count, int64_t capacity, Key* slots) {
  int stored = 0;
  for (const int64_t rank : BlockItems(int64_t{count})) {
    const Key key = decayed[rank].key;
    if (key == kNoKey) continue;
    int place = 0;
    for (int other = 0; other < count && place < capacity; ++other) {
      place += decayed[other].key >> 32 < (key >> 32) + (other < rank);
    }
    if (place < capacity) slots[place] = key;
    stored += place < capacity;
  }
  return BlockReduce(stored);
}

// `workspace` has `most` candidates for each block.
__global__ void __launch_bounds__(kMostThreads)
    Decay(const __grid_constant__ ClassLists lists, Selection selection, DecayRule rule, Decayed* workspace,
          int64_t most, Survivors survivors) {
  Decayed* decayed = workspace + blockIdx.x * most;
  for (const int64_t index : ItemsOfBlock(lists.count)) {
    const ClassLists::List list = lists[index];
    int seen = 0;
    VisitCandidates(list, selection, [&](Key key, int count) {
      const int rank = key == kNoKey ? 0 : seen + threadIdx.x;
      Rival self{};
      if (key != kNoKey && list.Read(PositionOf(key), self)) decayed[rank].box = self.box;
      __syncthreads();
      float worst = 0;
      for (int other = 0; other < rank; ++other)
        worst = fmaxf(worst, Overlap(self.box, decayed[other].box, lists.extra));
      if (key != kNoKey) decayed[rank].worst = worst;
      __syncthreads();
      const float score = ScoreOf(key) * DecayOf(self.box, decayed, rank, lists.extra, rule);
      if (key != kNoKey)
        decayed[rank].key = score > rule.post_threshold ? KeyOf(score, PositionOf(key)) : kNoKey;
      seen += count;
      return true;
    });
    __syncthreads();
    const int stored = StoreBest(decayed, seen, lists.capacity, survivors.slots + list.first_slot);
    if (threadIdx.x == 0) survivors.counts[index] = stored;
  }
}

template <class Op>
void DecayByClass(const Op& op, Context& context) {
  const Selection selection = MatrixSelection(op);
  const ClassLists lists = ListsOf(op, selection, op.C, op.M);
  Detect(op, context, lists, RowOrder::kScore, [&](Survivors survivors) {
    const Grid grid = RankingGrid(lists.count, op.M);
    const int64_t most = Lesser<int64_t>(op.M, selection.most_candidates);
    const Scratch<Decayed> workspace(context, grid.blocks.x * most);
    const DecayRule rule{op.post_threshold, op.gaussian_sigma, op.use_gaussian};
    Launch(context, Decay, grid, lists, selection, rule, workspace.data(), most, survivors);
  });
}

}  // namespace

void Run(const MatrixNms& op, Context& context) { DecayByClass(op, context); }
void Run(const PaddedMatrixNms& op, Context& context) { DecayByClass(op, context); }

}  // namespace ortops::detection::cuda

// MatrixNms and its padded form. A warp takes one candidate, so even a single class fills the card.
#include "ops/detection/cuda/by_class.h"

namespace ortops::detection::cuda {
namespace {

// The classes, without the scores that lie below their image's floor.
struct FlooredLists {
  ClassLists all;
  const float* floors;  // Or null.
  int64_t count;

  struct List {
    ClassLists::List whole;
    float floor;
    int64_t size;

    // A NaN is never a candidate.
    __device__ float Score(int64_t index) const {
      const float score = whole.Score(index);
      return score < floor ? NAN : score;
    }
    __device__ uint32_t Position(int64_t index) const { return index; }
  };

  __device__ List operator[](int64_t list) const {
    const ClassLists::List whole = all[list];
    return {whole, floors ? floors[list / all.classes] : -INFINITY, whole.size};
  }
};

struct alignas(8) RankedBox {
  SizedBox box;
  float worst;  // Its greatest overlap with a better one.
};

// Each class's candidates by falling score.
struct RankedBoxes {
  KeyLists keys;
  RankedBox* boxes;
  float extra;

  __device__ RankedBox* operator[](int64_t list) const { return boxes + list * keys.limit; }
};

struct DecayRule {
  float post_threshold, sigma;
  bool gaussian;
};

__global__ void ReadBoxes(const __grid_constant__ ClassLists lists, RankedBoxes ranked) {
  for (const int64_t list : ListsOfBlock(lists.count)) {
    for (const int64_t rank : GridItems(ranked.keys.Size(list))) {
      Rival rival;
      lists[list].Read(PositionOf(ranked.keys[list][rank]), rival);
      ranked[list][rank] = {rival.box, 0};
    }
  }
}

__global__ void FindWorst(RankedBoxes ranked) {
  for (const int64_t list : ListsOfBlock(ranked.keys.count)) {
    RankedBox* boxes = ranked[list];
    for (const int64_t rank : ItemsOfWarp(ranked.keys.Size(list))) {
      const SizedBox self = boxes[rank].box;
      float worst = 0;
#pragma unroll 4
      for (int64_t other = Lane(); other < rank; other += kWarp) {
        const SizedBox better = boxes[other].box;
        worst = fmaxf(worst, Overlap(self, better, ranked.extra));
      }
      worst = WarpReduce(worst, [](float a, float b) { return fmaxf(a, b); });
      if (Lane() == 0) boxes[rank].worst = worst;
    }
  }
}

// The whole warp must call. Rounding keeps the order of ratios, so the least rounded one is the right one.
__device__ float DecayOf(const RankedBox* boxes, int64_t rank, float extra, DecayRule rule) {
  const SizedBox self = boxes[rank].box;
  float least = rule.gaussian ? 0 : 1;  // An exponent or a ratio.
#pragma unroll 2
  for (int64_t other = Lane(); other < rank; other += kWarp) {
    const RankedBox better = boxes[other];
    const float overlap = Overlap(self, better.box, extra), worst = better.worst;
    if (rule.gaussian) {
      least = fminf(least, (worst * worst - overlap * overlap) * rule.sigma);
    } else if (overlap > worst || worst > 1) {  // Else the ratio is at least 1, and float64 is slow.
      least = fminf(least, static_cast<float>((1.0 - overlap) / (1.0 - worst)));
    }
  }
  least = WarpReduce(least, [](float a, float b) { return fminf(a, b); });
  return rule.gaussian ? Exp(least) : least;
}

// A key of `decayed` has the new score, and the old rank to break ties.
__global__ void Decay(RankedBoxes ranked, DecayRule rule, KeyLists decayed) {
  for (const int64_t list : ListsOfBlock(ranked.keys.count)) {
    for (const int64_t rank : ItemsOfWarp(ranked.keys.Size(list))) {
      const float score = ScoreOf(ranked.keys[list][rank]) * DecayOf(ranked[list], rank, ranked.extra, rule);
      if (Lane() == 0 && score > rule.post_threshold) decayed.Append(list, KeyOf(score, rank));
    }
  }
}

// For each image, a score that `wanted` of its new scores reach, or -infinity. It is found a bit at a time,
// and need not be the greatest such score.
__global__ void __launch_bounds__(1024)
    FindFloors(KeyLists decayed, int64_t classes, int wanted, float* floors) {
  for (const int64_t image : ItemsOfBlock(decayed.count / classes)) {
    Key end = ~Key{0};
    for (int bit = 63; bit >= 46; --bit) {
      const Key tried = end & ~(Key{1} << bit);
      int reaching = 0;
      for (int64_t list = image * classes + Warp(); list < (image + 1) * classes; list += Warps()) {
        for (int at = Lane(); at < decayed.counts[list]; at += kWarp) reaching += decayed[list][at] <= tried;
      }
      if (BlockReduce(reaching) >= wanted) end = tried;
    }
    if (threadIdx.x == 0) floors[image] = fmaxf(ScoreOf(end), -INFINITY);  // All ones stand for a NaN.
  }
}

__global__ void StoreSurvivors(const __grid_constant__ ClassLists lists, KeyLists ranked, KeyLists decayed,
                               Survivors survivors) {
  for (const int64_t list : ItemsOfBlock(lists.count)) {
    if (threadIdx.x == 0) survivors.counts[list] = decayed.Size(list);
    for (const int64_t at : BlockItems(decayed.Size(list))) {
      const Key key = decayed[list][at];
      survivors.slots[lists[list].first_slot + at] =
          KeyOf(ScoreOf(key), PositionOf(ranked[list][PositionOf(key)]));
    }
  }
}

// Decays the best `most` candidates of each class, and calls use(their keys, a sorter of the new keys).
template <class Use>
void WithDecayed(Context& context, const FlooredLists& lists, KeyRange candidates, int64_t most,
                 DecayRule rule, const Use& use) {
  const BestKeys best(context, lists, lists.all.longest, candidates, most);
  const Scratch<RankedBox> boxes(context, lists.count * most);
  const RankedBoxes ranked{best.sorted(), boxes.data(), lists.all.extra};
  const KeySorter decayed(context, lists.count, most, lists.all.capacity);
  const Grid warps = GridForLists(lists.count, most, kThreads / kWarp);
  Launch(context, ReadBoxes, GridForLists(lists.count, most, kThreads), lists.all, ranked);
  Launch(context, FindWorst, warps, ranked);
  Launch(context, Decay, warps, ranked, rule, decayed.unsorted());
  use(ranked.keys, decayed);
}

// The work grows with the square of a class's candidates. But a positive score can only fall, so a trial on
// the first few of each class gives a floor below which no candidate can be among its image's best.
void FindSurvivors(Context& context, const ClassLists& lists, const Selection& selection, DecayRule rule,
                   bool scores_only_fall, Survivors survivors) {
  if (lists.count == 0 || lists.capacity == 0) return Zero(context, survivors.counts, lists.count);
  const int64_t most = Lesser<int64_t>(lists.longest, selection.most_candidates);
  const int64_t trial = Greater<int64_t>(256, int64_t{2} * selection.most_kept);
  const Scratch<float> floors(context, scores_only_fall && most > 4 * trial ? lists.images : 0);
  if (floors.data()) {
    WithDecayed(context, {lists, nullptr, lists.count}, selection.candidates, trial, rule,
                [&](KeyLists, const KeySorter& decayed) {
                  Launch(context, FindFloors, {BlocksFor(lists.images, 1), 1024}, decayed.unsorted(),
                         lists.classes, selection.most_kept, floors.data());
                });
  }
  WithDecayed(context, {lists, floors.data(), lists.count}, selection.candidates, most, rule,
              [&](KeyLists ranked, const KeySorter& decayed) {
                Launch(context, StoreSurvivors, ListGrid(lists.count), lists, ranked, decayed.Sort(context),
                       survivors);
              });
}

template <class Op>
void DecayByClass(const Op& op, Context& context) {
  const Selection selection = MatrixSelection(op);
  const ClassLists lists = ListsOf(op, selection, op.C, op.M);
  const DecayRule rule{op.post_threshold, op.gaussian_sigma, op.use_gaussian};
  Detect(op, context, lists, RowOrder::kScore, [&](Survivors survivors) {
    FindSurvivors(context, lists, selection, rule, op.score_threshold >= 0, survivors);
  });
}

}  // namespace

void Run(const MatrixNms& op, Context& context) { DecayByClass(op, context); }
void Run(const PaddedMatrixNms& op, Context& context) { DecayByClass(op, context); }

}  // namespace ortops::detection::cuda

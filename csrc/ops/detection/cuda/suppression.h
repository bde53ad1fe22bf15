// The suppression core on CUDA. A block takes one list, and each thread one candidate.
//
// `lists[i]` is a list as in ranking.h that also has `first_slot`, where its survivors' keys go, and
// `Read(position, rival)`, which is false for a box to be dropped.
#pragma once

#include "cuda/numbers.h"
#include "cuda/running_sum.h"
#include "ops/detection/cuda/ranking.h"

namespace ortops::detection::cuda {

__device__ inline Corners BoxAt(AnyFloats boxes, int64_t row) {
  return {boxes[4 * row], boxes[4 * row + 1], boxes[4 * row + 2], boxes[4 * row + 3]};
}

__device__ inline void SetBox(AnyFloats to, int64_t index, Corners box) {
  for (const float value : {box.x1, box.y1, box.x2, box.y2}) to.Set(index++, value);
}

struct alignas(16) Rival {
  SizedBox box;
  int64_t group;
};

__device__ inline float Overlap(const SizedBox& a, const SizedBox& b, float extra) {
  if (b.x1 > a.x2 || b.x2 < a.x1 || b.y1 > a.y2 || b.y2 < a.y1) return 0;
  const float width = fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1) + extra;
  const float shared = width * (fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1) + extra);
  return shared / (a.area + b.area - shared);
}

// The threshold may yet fall, so a candidate remembers its greatest overlap, not a verdict.
struct Candidate {
  Rival self{};
  float worst = 0;

  __device__ bool Passes(const OverlapRule& rule) const { return worst <= rule.threshold; }
  __device__ void Drop() { worst = INFINITY; }

  __device__ void Meet(const Rival& kept, const OverlapRule& rule) {
    if (kept.group != self.group) return;
    const float overlap = Overlap(self.box, kept.box, rule.extra);
    worst = fmaxf(worst, overlap != overlap && rule.nan_suppresses ? INFINITY : overlap);
  }
};

__device__ inline Rival FromLane(const Rival& rival, int lane) {
  const auto take = [&](auto value) { return __shfl_sync(kAllLanes, value, lane); };
  const SizedBox& box = rival.box;
  return {{{take(box.x1), take(box.y1), take(box.x2), take(box.y2)}, take(box.area)}, take(rival.group)};
}

struct Progress {
  int kept;
  OverlapRule rule;
};

// Decides a warp's candidates in turn, once they have met all earlier survivors.
__device__ inline void DecideWarp(Candidate& candidate, Key key, int most_kept, Rival* rivals, Key* survivors,
                                  Progress& progress) {
  while (progress.kept < most_kept) {
    const unsigned passing = __ballot_sync(kAllLanes, candidate.Passes(progress.rule));
    if (passing == 0) return;
    const int lane = __ffs(passing) - 1;
    if (Lane() == lane) {
      rivals[progress.kept] = candidate.self;
      survivors[progress.kept] = key;
      candidate.Drop();
    }
    candidate.Meet(FromLane(candidate.self, lane), progress.rule);
    ++progress.kept;
    progress.rule.AfterKeeping();
  }
}

// The keys of each list's survivors, best first, and their number.
struct Survivors {
  Key* slots;
  int* counts;
};

// `workspace` has `capacity` rivals for each block.
template <class Lists>
__global__ void __launch_bounds__(kMostThreads)
    Suppress(const __grid_constant__ Lists lists, Selection selection, Rival* workspace, int64_t capacity,
             Survivors survivors) {
  __shared__ Progress published[2];  // Used in turn, which saves a barrier.
  Rival* rivals = workspace + blockIdx.x * capacity;
  for (const int64_t index : ItemsOfBlock(lists.count)) {
    const auto list = lists[index];
    Progress progress{0, selection.rule};
    int turn = 0;
    VisitCandidates(list, selection, [&](Key key, int count) {
      Candidate candidate;
      if (key == kNoKey || !list.Read(PositionOf(key), candidate.self)) candidate.Drop();
      int met = 0;
      for (int warp = 0; warp * kWarp < count && progress.kept < selection.most_kept; ++warp, turn ^= 1) {
        while (met < progress.kept && candidate.Passes(progress.rule))
          candidate.Meet(rivals[met++], progress.rule);
        if (Warp() == warp) {
          DecideWarp(candidate, key, selection.most_kept, rivals, survivors.slots + list.first_slot,
                     progress);
          if (Lane() == 0) published[turn] = progress;
          candidate.Drop();
        }
        __syncthreads();
        progress = published[turn];
      }
      return progress.kept < selection.most_kept;
    });
    if (threadIdx.x == 0) survivors.counts[index] = progress.kept;
  }
}

inline int64_t CapacityOf(const Selection& selection, int64_t longest) {
  return Lesser<int64_t>(longest, Lesser(selection.most_candidates, selection.most_kept));
}

template <class Lists>
void LaunchSuppress(Context& context, const Lists& lists, const Selection& selection, int64_t longest,
                    Survivors survivors) {
  const Grid grid = RankingGrid(lists.count, longest);
  const int64_t capacity = CapacityOf(selection, longest);
  const Scratch<Rival> workspace(context, grid.blocks.x * capacity);
  Launch(context, Suppress<Lists>, grid, lists, selection, workspace.data(), capacity, survivors);
}

// A block for each list, to write its rows.
inline Grid ListGrid(int64_t lists) { return {BlocksFor(lists, 1), 4 * kWarp}; }

}  // namespace ortops::detection::cuda

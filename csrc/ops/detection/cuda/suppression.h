// The suppression core on CUDA. A block takes one list, and each thread one candidate. Where the lists are
// few and long, the whole grid first decides their best candidates, and a block has only the rest to do.
//
// `lists[i]` is a list as in ranking.h that also has `first_slot`, where its survivors' keys go, and
// `Read(position, rival)`, which is false for a box to be dropped.
#pragma once

#include <algorithm>

#include "cuda/running_sum.h"
#include "ops/detection/cuda/best_keys.h"
#include "ops/detection/cuda/overlap_matrix.h"
#include "ops/detection/cuda/ranking.h"

namespace ortops::detection::cuda {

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

// `workspace` has `capacity` rivals for each block. If `decided` has keys, `survivors` already holds those
// among them.
template <class Lists>
__global__ void __launch_bounds__(kMostThreads)
    Suppress(const __grid_constant__ Lists lists, Selection selection, Rival* workspace, int64_t capacity,
             KeyLists decided, Survivors survivors) {
  __shared__ Progress published[2];  // Used in turn, which saves a barrier.
  Rival* rivals = workspace + blockIdx.x * capacity;
  for (const int64_t index : ItemsOfBlock(lists.count)) {
    const auto list = lists[index];
    Progress progress{0, selection.rule};
    Selection rest = selection;
    if (decided.keys) {
      progress.kept = survivors.counts[index];
      if (progress.kept == selection.most_kept || decided.Size(index) < decided.limit) continue;
      rest.candidates.begin = decided[index][decided.limit - 1] + 1;
      rest.most_candidates -= decided.limit;
      for (const int at : BlockItems(progress.kept)) {
        list.Read(PositionOf(survivors.slots[list.first_slot + at]), rivals[at]);
      }
      __syncthreads();
    }
    int turn = 0;
    VisitCandidates(list, rest, [&](Key key, int count) {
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
__global__ void ReadRivals(const __grid_constant__ Lists lists, RankedRivals ranked) {
  for (const int64_t index : ListsOfBlock(lists.count)) {
    const auto list = lists[index];
    if (blockIdx.x == 0 && threadIdx.x == 0) ranked.first_slots[index] = list.first_slot;
    for (const int64_t rank : GridItems(ranked.keys.Size(index))) {
      const int64_t place = index * ranked.keys.limit + rank;
      ranked.usable[place] = list.Read(PositionOf(ranked.keys[index][rank]), ranked.rivals[place]);
    }
  }
}

// How many of each list's best candidates the whole grid decides. It is 0 where a block for each is as quick.
inline int64_t CandidatesForGrid(int64_t lists, const Selection& selection, int64_t longest) {
  constexpr int64_t kMostLists = 16, kShortList = 256, kMostBits = 1 << 29;
  if (lists > kMostLists || longest <= kShortList || selection.rule.tightens()) return 0;
  // Later candidates are seldom reached, and the matrix costs as much whether they are or not.
  const int64_t likely = Greater<int64_t>(1024, int64_t{16} * selection.most_kept);
  int64_t count = std::min<int64_t>({longest, selection.most_candidates, likely, kMostMatrixRows});
  while (lists * count * count > kMostBits) count -= count / 8;
  return count;
}

template <class Lists>
void LaunchSuppress(Context& context, const Lists& lists, const Selection& selection, int64_t longest,
                    Survivors survivors) {
  const auto in_blocks = [&](KeyLists decided) {
    const Grid grid = RankingGrid(lists.count, longest);
    const int64_t capacity = CapacityOf(selection, longest);
    const Scratch<Rival> workspace(context, grid.blocks.x * capacity);
    Launch(context, Suppress<Lists>, grid, lists, selection, workspace.data(), capacity, decided, survivors);
  };
  const int64_t count = CandidatesForGrid(lists.count, selection, longest);
  if (count == 0) return in_blocks({});
  const BestKeys best(context, lists, longest, selection.candidates, count);
  const Scratch<Rival> rivals(context, lists.count * count);
  const Scratch<bool> usable(context, lists.count * count);
  const Scratch<int64_t> first_slots(context, lists.count);
  const RankedRivals ranked{best.sorted(), rivals.data(), usable.data(), first_slots.data()};
  Launch(context, ReadRivals<Lists>, GridForLists(lists.count, count, kThreads), lists, ranked);
  SuppressByMatrix(context, ranked, selection, survivors);
  if (count < Lesser<int64_t>(longest, selection.most_candidates)) in_blocks(ranked.keys);
}

// A block for each list, to write its rows.
inline Grid ListGrid(int64_t lists) { return {BlocksFor(lists, 1), 4 * kWarp}; }

}  // namespace ortops::detection::cuda

// Sorts runs of keys by counting, and merges runs in pairs. Most lists are one run, and so one launch, where
// a radix sort would take one for each digit.
#include "ops/detection/cuda/sorting.h"

namespace ortops::detection::cuda {
namespace {

constexpr int kKeysPerWarp = 4;

// A key's place in its run is the number of lesser keys there.
__global__ void SortRuns(KeyLists from, int64_t run, KeyLists to) {
  for (const int64_t list : ListsOfBlock(from.count)) {
    const int64_t count = from.counts[list];
    for (const int64_t group : ItemsOfWarp(CeilDiv<int64_t>(count, kKeysPerWarp))) {
      const int64_t first = group * kKeysPerWarp, begin = first / run * run;
      const int size = Lesser(run, count - begin);
      const Key* others = from[list] + begin;
      Key own[kKeysPerWarp];
      int lesser[kKeysPerWarp] = {};
      for (int at = 0; at < kKeysPerWarp; ++at) own[at] = from[list][Lesser(first + at, count - 1)];
#pragma unroll 8
      for (int index = Lane(); index < size; index += kWarp) {
        const Key other = others[index];
        for (int at = 0; at < kKeysPerWarp; ++at) lesser[at] += other < own[at];
      }
      for (int at = 0; at < kKeysPerWarp; ++at) {
        const int place = WarpReduce(lesser[at]);
        if (Lane() == 0 && first + at < count) to[list][begin + place] = own[at];
      }
    }
  }
}

// A key moves on by the number of lesser keys in the other run of its pair.
__global__ void MergeRuns(KeyLists from, int64_t run, KeyLists to) {
  for (const int64_t list : ListsOfBlock(from.count)) {
    const int64_t count = from.counts[list];
    for (const int64_t at : GridItems(count)) {
      const Key key = from[list][at];
      const int64_t own_run = at / run, other_begin = (own_run ^ 1) * run;
      int64_t low = other_begin, high = Lesser(other_begin + run, count);
      while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (from[list][middle] < key) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      to[list][at - own_run % 2 * run + (low - other_begin)] = key;
    }
  }
}

}  // namespace

KeySorter::KeySorter(Context& context, int64_t lists, int64_t capacity, int64_t limit, int64_t extra_counters)
    : keys_(context, 2 * lists * capacity),
      counters_(context, lists + extra_counters),
      lists_{keys_.data(), counters_.data(), lists, capacity, Lesser(limit, capacity)} {
  Zero(context, counters_.data(), lists + extra_counters);
}

KeyLists KeySorter::Sort(Context& context) const {
  const int64_t lists = lists_.count, capacity = lists_.capacity;
  KeyLists spare = lists_, sorted = lists_;
  sorted.keys += lists * capacity;
  int64_t run = LongestRun();
  Launch(context, SortRuns, GridForLists(lists, capacity, kKeysPerWarp * kThreads / kWarp), lists_, run,
         sorted);
  for (; run < capacity; run *= 2) {
    Launch(context, MergeRuns, GridForLists(lists, capacity, kThreads), sorted, run, spare);
    std::swap(sorted, spare);
  }
  return sorted;
}

}  // namespace ortops::detection::cuda

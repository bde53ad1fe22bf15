// A block ranks one list of scores in shared memory, a batch of the best at a time.
//
// A list has `size`, `Score(i)` and `Position(i)`, the number that breaks ties and finds the box.
#pragma once

#include "cuda/launch.h"
#include "cuda/threads.h"
#include "ops/detection/settings.h"

namespace ortops::detection::cuda {

constexpr Key kNoKey = ~Key{0};
constexpr int kMostThreads = 512;

// For each thread of the block. The buffer holds a round of loads on top of as many earlier keys.
constexpr int kBatchKeys = 2, kRoundKeys = 4, kBufferKeys = 2 * kRoundKeys;

// Few enough blocks for each to have a workspace of its own.
inline Grid RankingGrid(int64_t lists, int64_t longest) {
  int threads = kWarp;
  while (threads < kMostThreads && threads < longest) threads *= 2;
  const int64_t blocks = Lesser<int64_t>(lists, int64_t{Multiprocessors()} * 2048 / threads);
  return {static_cast<unsigned>(blocks), static_cast<unsigned>(threads), sizeof(Key) * kBufferKeys * threads};
}

// A bitonic sort. `keys` has room up to the next power of two.
__device__ inline void SortKeys(Key* keys, int count) {
  const int size = count > 1 ? 1 << (32 - __clz(count - 1)) : count;
  for (int at : BlockItems(size - count)) keys[count + at] = kNoKey;
  __syncthreads();
  for (int run = 2; run <= size; run *= 2) {
    for (int distance = run / 2; distance > 0; distance /= 2) {
      for (int pair : BlockItems(size / 2)) {
        const int low = 2 * pair - (pair & (distance - 1));
        const Key first = keys[low], second = keys[low + distance];
        if ((first > second) == ((low & run) == 0)) {
          keys[low] = second;
          keys[low + distance] = first;
        }
      }
      __syncthreads();
    }
  }
}

// Sorts every key of `range` into `keys`, after ending the range early if they would not fit. Gives their
// number.
template <class List>
__device__ int GatherBest(const List& list, KeyRange& range, Key* keys) {
  __shared__ int stored;
  const int threads = blockDim.x, batch = kBatchKeys * threads, round = kRoundKeys * threads;
  if (threadIdx.x == 0) stored = 0;
  __syncthreads();
  int count = 0;
  for (int64_t first = 0; first < list.size; first += round) {
    if (count > round) {
      SortKeys(keys, count);
      range.end = keys[batch];
      if (threadIdx.x == 0) stored = batch;
      __syncthreads();
    }
    float scores[kRoundKeys];
    const int64_t mine = first + threadIdx.x;
    for (int part = 0; part < kRoundKeys; ++part) {
      scores[part] = mine + part * threads < list.size ? list.Score(mine + part * threads) : 0;
    }
    for (int part = 0; part < kRoundKeys; ++part) {
      Key key = KeyOf(scores[part], 0);
      if (mine + part * threads >= list.size || key >= range.end) continue;
      key |= list.Position(mine + part * threads);
      if (range.Holds(key)) keys[atomicAdd(&stored, 1)] = key;
    }
    __syncthreads();
    count = stored;
    __syncthreads();
  }
  SortKeys(keys, count);
  return count;
}

// Calls visit(key, count) in all threads until it returns false. Each call has the next `count` candidates,
// in the order of the threads; the other threads get kNoKey.
template <class List, class Visit>
__device__ void VisitCandidates(const List& list, const Selection& selection, const Visit& visit) {
  Key* keys = DynamicShared<Key>();
  const int threads = blockDim.x, thread = threadIdx.x;
  KeyRange unseen = selection.candidates;
  for (int remaining = selection.most_candidates; remaining > 0 && unseen.begin < unseen.end;) {
    KeyRange range = unseen;
    const int count = Lesser(GatherBest(list, range, keys), remaining);
    for (int first = 0; first < count; first += threads) {
      const Key key = first + thread < count ? keys[first + thread] : kNoKey;
      if (!visit(key, Lesser(count - first, threads))) return;
    }
    remaining -= count;
    unseen.begin = range.end;
  }
}

}  // namespace ortops::detection::cuda

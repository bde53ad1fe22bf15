// Lists of keys that the whole grid fills and sorts. Only the card knows their lengths.
#pragma once

#include "cuda/launch.h"
#include "cuda/threads.h"
#include "ops/detection/geometry.h"

namespace ortops::detection::cuda {

using namespace ortops::cuda;

// Each list has room for `capacity` distinct keys, of which only the first `limit` matter once it is sorted.
struct KeyLists {
  Key* keys;
  int* counts;
  int64_t count, capacity, limit;

  __device__ Key* operator[](int64_t list) const { return keys + list * capacity; }
  __device__ int64_t Size(int64_t list) const { return Lesser<int64_t>(counts[list], limit); }
  __device__ void Append(int64_t list, Key key) const { (*this)[list][atomicAdd(&counts[list], 1)] = key; }
};

// The grid's second axis takes the lists, and its first shares out the items of one: the kernel must loop
// over both. By default a single list can fill the card, since the others may turn out to be empty.
inline Grid GridForLists(int64_t lists, int64_t items, int64_t per_block,
                         int blocks_per_multiprocessor = 64) {
  const int64_t most =
      CeilDiv<int64_t>(blocks_per_multiprocessor * Multiprocessors(), Greater<int64_t>(lists, 1));
  return {dim3(Lesser(CeilDiv(items, per_block), most), Lesser<int64_t>(lists, 65535))};
}

__device__ inline Strided<int64_t> ListsOfBlock(int64_t lists) { return {blockIdx.y, lists, gridDim.y}; }

// The items that this warp takes, when the blocks of a list give each item a whole warp.
__device__ inline Strided<int64_t> ItemsOfWarp(int64_t count) {
  return {int64_t{blockIdx.x} * Warps() + Warp(), count, int64_t{gridDim.x} * Warps()};
}

// The most keys that the card sorts by comparing each with each. That takes a few microseconds.
inline int64_t LongestRun() { return 64 * Multiprocessors(); }

// Owns lists that start empty.
class KeySorter {
 public:
  // It clears `extra_counters` along with its own, which saves the caller a launch.
  KeySorter(Context& context, int64_t lists, int64_t capacity, int64_t limit, int64_t extra_counters = 0);

  KeyLists unsorted() const { return lists_; }
  int* extra_counters() const { return lists_.counts + lists_.count; }
  KeyLists Sort(Context& context) const;

 private:
  Scratch<Key> keys_;
  Scratch<int> counters_;
  KeyLists lists_;
};

}  // namespace ortops::detection::cuda

// The whole grid finds the best keys of long lists, by a radix select, and sorts them.
//
// Each pass counts keys by their next digit, and narrows the bracket that holds the last wanted one. A key
// includes its position, so equal scores need no care. `lists[i]` is a list as in ranking.h.
#pragma once

#include "ops/detection/cuda/sorting.h"

namespace ortops::detection::cuda {
namespace {  // Emulation needs kernels to be local to their file.

constexpr int kDigitBits = 12, kBins = 1 << kDigitBits;
// Sorting this many keys too many costs less than another pass.
constexpr int kSurplusBits = 11, kMostSurplus = 1 << kSurplusBits;
// Enough loads in flight to keep memory busy, from few blocks, since each has a histogram to add up.
constexpr int kLoadsAtOnce = 4, kResidentBlocks = 4;

// The 2^bits packed keys from `begin` on.
struct Bracket {
  uint64_t begin;
  int bits;
  int before;    // How many keys are less than `begin`.
  bool settled;  // If so, it needs no further narrowing.
};

struct Search {
  KeyRange candidates;
  int64_t wanted;
  int position_bits, passes;
  int* histograms;    // [lists][passes][kBins]
  Bracket* brackets;  // [lists][passes], each as it is after its pass.

  // Without the zeros above the position, which would waste passes.
  __device__ uint64_t Packed(Key key) const { return key >> 32 << position_bits | PositionOf(key); }
};

// The bracket after `done` passes. Each block works it out for itself, so none waits for another.
// The whole block of kThreads must call.
__device__ Bracket BracketAfter(const Search& search, int64_t list, int done) {
  constexpr int kOwnBins = kBins / kThreads;
  __shared__ Bracket found;
  const int64_t last_pass = list * search.passes + done - 1;
  Bracket bracket =
      done > 1 ? search.brackets[last_pass - 1] : Bracket{0, 32 + search.position_bits, 0, false};
  if (done == 0) return bracket;
  if (!bracket.settled) {
    const int first_bin = threadIdx.x * kOwnBins, bits = bracket.bits - kDigitBits;
    int counts[kOwnBins], sum = 0;
    for (int at = 0; at < kOwnBins; ++at)
      sum += counts[at] = search.histograms[last_pass * kBins + first_bin + at];
    const Prefix<int> prefix = BlockPrefixSum(sum);
    if (threadIdx.x == 0 && bracket.before + prefix.total < search.wanted) {
      found = {bracket.begin, bracket.bits, bracket.before, true};
    }
    int before = bracket.before + prefix.before;
    for (int at = 0; at < kOwnBins; ++at) {
      const int64_t surplus = before + counts[at] - search.wanted;
      if (before < search.wanted && surplus >= 0) {
        const uint64_t begin = bracket.begin + (static_cast<uint64_t>(first_bin + at) << bits);
        found = {begin, bits, before, surplus <= Lesser<int64_t>(search.wanted, kMostSurplus)};
      }
      before += counts[at];
    }
    __syncthreads();
    bracket = found;
  }
  if (blockIdx.x == 0 && threadIdx.x == 0) search.brackets[last_pass] = bracket;
  return bracket;
}

// Calls visit(key) for this thread's share of the candidates.
template <class List, class Visit>
__device__ void ForEachCandidate(const List& list, KeyRange candidates, const Visit& visit) {
  constexpr int64_t kTile = kLoadsAtOnce * kThreads;
  for (const int64_t tile : ItemsOfBlock(CeilDiv(list.size, kTile))) {
    const int64_t first = tile * kTile + threadIdx.x;
    float scores[kLoadsAtOnce];
    for (int part = 0; part < kLoadsAtOnce; ++part) {
      scores[part] = list.Score(Lesser(first + part * kThreads, list.size - 1));
    }
    for (int part = 0; part < kLoadsAtOnce; ++part) {
      const int64_t index = first + part * kThreads;
      if (index >= list.size) break;
      const Key key = KeyOf(scores[part], list.Position(index));
      if (candidates.Holds(key)) visit(key);
    }
  }
}

template <class Lists>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    CountDigits(const __grid_constant__ Lists lists, Search search, int pass) {
  __shared__ int histogram[kBins];
  for (const int64_t list : ListsOfBlock(lists.count)) {
    const Bracket bracket = BracketAfter(search, list, pass);
    if (bracket.settled) continue;
    for (const int bin : BlockItems(kBins)) histogram[bin] = 0;
    __syncthreads();
    ForEachCandidate(lists[list], search.candidates, [&](Key key) {
      // A key below the bracket wraps round, and so has too large a digit as well.
      const uint64_t digit = (search.Packed(key) - bracket.begin) >> (bracket.bits - kDigitBits);
      if (digit < kBins) atomicAdd(&histogram[digit], 1);
    });
    __syncthreads();
    int* totals = search.histograms + (list * search.passes + pass) * kBins;
    for (const int bin : BlockItems(kBins)) {
      if (histogram[bin] > 0) atomicAdd(&totals[bin], histogram[bin]);
    }
  }
}

template <class Lists>
__global__ void GatherKeys(const __grid_constant__ Lists lists, Search search, KeyLists gathered) {
  for (const int64_t list : ListsOfBlock(lists.count)) {
    const Bracket bracket = BracketAfter(search, list, search.passes);
    const uint64_t end = bracket.begin + (uint64_t{1} << bracket.bits);
    ForEachCandidate(lists[list], search.candidates, [&](Key key) {
      if (search.Packed(key) < end) gathered.Append(list, key);
    });
  }
}

// Owns the sorted keys of each list's best `wanted` candidates. That must be 1 or more.
class BestKeys {
 public:
  template <class Lists>
  BestKeys(Context& context, const Lists& lists, int64_t longest, KeyRange candidates, int64_t wanted)
      : passes_(PassesFor(lists.count, longest, wanted)),
        sorter_(context, lists.count, passes_ ? wanted + kMostSurplus : longest, wanted,
                lists.count * passes_ * kBins) {
    const Scratch<Bracket> brackets(context, lists.count * passes_);
    const Search search{candidates,     wanted, BitsFor(longest), passes_, sorter_.extra_counters(),
                        brackets.data()};
    const Grid grid = GridForLists(lists.count, longest, kLoadsAtOnce * kThreads, kResidentBlocks);
    for (int pass = 0; pass < passes_; ++pass) Launch(context, CountDigits<Lists>, grid, lists, search, pass);
    Launch(context, GatherKeys<Lists>, grid, lists, search, sorter_.unsorted());
    sorted_ = sorter_.Sort(context);
  }

  KeyLists sorted() const { return sorted_; }

 private:
  static int BitsFor(int64_t count) {
    int bits = 0;
    while (int64_t{1} << bits < count) ++bits;
    return bits;
  }

  // Enough for a bracket of at most kMostSurplus keys, or none where sorting all is as quick.
  static int PassesFor(int64_t lists, int64_t longest, int64_t wanted) {
    if (longest <= wanted + kMostSurplus || lists * longest <= LongestRun()) return 0;
    return CeilDiv(32 + BitsFor(longest) - kSurplusBits, kDigitBits);
  }

  int passes_;
  KeySorter sorter_;
  KeyLists sorted_;
};

}  // namespace
}  // namespace ortops::detection::cuda

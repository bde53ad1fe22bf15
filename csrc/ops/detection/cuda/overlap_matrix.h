// Greedy suppression of ranked candidates by the whole grid, for a threshold that stays as it is.
#pragma once

#include "ops/detection/cuda/rivals.h"
#include "ops/detection/cuda/sorting.h"

namespace ortops::detection::cuda {

constexpr int kMostMatrixRows = 16384;

// The arrays but the last have `keys.limit` items for each list, which is at most kMostMatrixRows.
struct RankedRivals {
  KeyLists keys;
  Rival* rivals;
  bool* usable;
  int64_t* first_slots;  // Where each list's survivors go.
};

void SuppressByMatrix(Context& context, const RankedRivals& ranked, const Selection& selection,
                      Survivors survivors);

}  // namespace ortops::detection::cuda

// Boxes as the suppression kernels hold them, and when one suppresses another.
#pragma once

#include "cuda/numbers.h"
#include "ops/detection/settings.h"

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

// The keys of each list's survivors, best first, and their number.
struct Survivors {
  Key* slots;
  int* counts;
};

}  // namespace ortops::detection::cuda

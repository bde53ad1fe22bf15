#include <utility>

#include "ops/detection/suppression.h"

namespace ortops::ORTOPS_ISA {
namespace {

// Whether its overlaps obey geometry: it is not inverted, and nothing overflows or underflows.
bool IsOrdinary(const SizedBox& box) { return box.area > 1e-30f && box.area < 1e30f; }

float CentreOf(const SizedBox& box) { return box.x1 / 2 + box.x2 / 2; }

}  // namespace

HWY_INLINE bool Suppressor::Suppresses(const BoxList& kept, const SizedBox& box) const {
  const Floats d;
  const auto allowed = hn::Set(d, rule_.threshold);
  const auto not_within = [&](int, FloatVector overlaps) {
    return !hn::AllTrue(d, hn::Le(overlaps, allowed));
  };
  const auto above = [&](int, FloatVector overlaps) { return !hn::AllFalse(d, hn::Gt(overlaps, allowed)); };
  return rule_.nan_suppresses ? kept.AnyOverlaps(box, rule_.extra, not_within)
                              : kept.AnyOverlaps(box, rule_.extra, above);
}

// The farthest box to overlap by t shares one edge and is 1 / t as wide. The margins cover rounding.
float Suppressor::Reach(const SizedBox& box) const {
  const float reach = (box.x2 - box.x1 + rule_.extra) * (0.505f / fabsf(rule_.threshold) - 0.5f);
  return reach + 1e-6f * fabsf(CentreOf(box));
}

// Never falls as x rises.
int Suppressor::StripAt(float x) const {
  const float last = strips_.size() - 1;
  return Lesser(Greater(0.0f, (x - origin_) * strips_per_unit_), last);
}

void Suppressor::File(const SizedBox& box) {
  (strips_.empty() || !IsOrdinary(box) ? unfiled_ : strips_[StripAt(CentreOf(box))]).Add(box);
}

// Strips narrower than the mean reach, or with less than a vector of boxes, would cost more than they save.
void Suppressor::Refile() {
  std::vector<SizedBox> boxes;
  strips_.push_back(std::exchange(unfiled_, {}));
  for (const BoxList& strip : std::exchange(strips_, {})) {
    for (int index = 0; index < strip.size(); ++index) boxes.push_back(strip[index]);
  }
  float least = INFINITY, greatest = -INFINITY, reaches = 0;
  for (const SizedBox& box : boxes) {
    if (!IsOrdinary(box)) continue;
    least = Lesser(least, CentreOf(box));
    greatest = Greater(greatest, CentreOf(box));
    reaches += Reach(box);
  }
  const float count = Lesser((greatest - least) / reaches, 1.0f / kLanes) * boxes.size();
  if (count >= 4) {
    strips_.resize(Lesser(count, 0x1p20f));
    origin_ = least;
    strips_per_unit_ = strips_.size() / (greatest - least);
  }
  for (const SizedBox& box : boxes) File(box);
  refile_at_ *= 4;
}

void Suppressor::Restart(const OverlapRule& rule) {
  rule_ = rule;
  unfiled_.Clear();
  strips_.clear();
  kept_ = 0;
  refile_at_ = kFirstFiling;
}

bool Suppressor::Keeps(const SizedBox& box) {
  if (Suppresses(unfiled_, box)) return false;
  if (!strips_.empty()) {
    const bool ordinary = IsOrdinary(box);
    const float centre = CentreOf(box), reach = Reach(box);
    const int last = ordinary ? StripAt(centre + reach) : strips_.size() - 1;
    for (int strip = ordinary ? StripAt(centre - reach) : 0; strip <= last; ++strip) {
      if (Suppresses(strips_[strip], box)) return false;
    }
  }
  File(box);
  rule_.AfterKeeping();
  if (++kept_ == refile_at_) Refile();
  return true;
}

}  // namespace ortops::ORTOPS_ISA

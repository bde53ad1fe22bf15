#include "ops/detection/cpu/suppression.h"

#include <utility>

namespace ortops::detection::ORTOPS_ISA {
namespace {

// Whether its overlaps obey geometry: it is not inverted, and nothing overflows or underflows.
bool IsOrdinary(const SizedBox& box) { return box.area > 1e-30f && box.area < 1e30f; }

float Centre(float first, float last) { return first / 2 + last / 2; }

// How some boxes lie along one axis.
struct Spread {
  float least = INFINITY, greatest = -INFINITY, reaches = 0;

  void Add(float centre, float reach) {
    least = Lesser(least, centre);
    greatest = Greater(greatest, centre);
    reaches += reach;
  }
};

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
float Suppressor::Reach(float first, float last) const {
  const float reach = (last - first + rule_.extra) * (0.505f / fabsf(rule_.threshold) - 0.5f);
  return reach + 1e-6f * fabsf(Centre(first, last));
}

bool Suppressor::AnyFiledSuppresses(const SizedBox& box) const {
  const auto steps_near = [&](const Ruler& ruler, float first, float last) {
    if (!IsOrdinary(box)) return std::pair(0, ruler.steps - 1);
    const float centre = Centre(first, last), reach = Reach(first, last);
    return std::pair(ruler.StepAt(centre - reach), ruler.StepAt(centre + reach));
  };
  const auto [left, right] = steps_near(across_, box.x1, box.x2);
  const auto [top, bottom] = steps_near(down_, box.y1, box.y2);
  for (int row = top; row <= bottom; ++row) {
    for (int column = left; column <= right; ++column) {
      if (Suppresses(cells_[row * across_.steps + column], box)) return true;
    }
  }
  return false;
}

void Suppressor::File(const SizedBox& box) {
  if (cells_.empty() || !IsOrdinary(box)) return unfiled_.Add(box);
  const int row = down_.StepAt(Centre(box.y1, box.y2)), column = across_.StepAt(Centre(box.x1, box.x2));
  cells_[row * across_.steps + column].Add(box);
}

void Suppressor::Refile() {
  std::vector<SizedBox> boxes;
  cells_.push_back(std::exchange(unfiled_, {}));
  for (const BoxList& cell : std::exchange(cells_, {})) {
    for (int index = 0; index < cell.size(); ++index) boxes.push_back(cell[index]);
  }
  Spread x, y;
  for (const SizedBox& box : boxes) {
    if (!IsOrdinary(box)) continue;
    x.Add(Centre(box.x1, box.x2), Reach(box.x1, box.x2));
    y.Add(Centre(box.y1, box.y2), Reach(box.y1, box.y2));
  }
  // Cells smaller than the mean reach, or with less than a vector of boxes, would cost more than they save.
  const float count = boxes.size(), most_cells = Lesser(count / kLanes, 0x1p20f);
  const auto reaches_in = [&](const Spread& spread) {
    return Lesser(Greater(1.0f, (spread.greatest - spread.least) / spread.reaches * count), 0x1p20f);
  };
  const auto ruler = [](const Spread& spread, float wanted) {
    const int steps = Greater(1.0f, wanted);
    return Ruler{spread.least, steps / (spread.greatest - spread.least), steps};
  };
  const float wide = reaches_in(x), tall = reaches_in(y);
  down_ = ruler(y, Lesser(Lesser(tall, most_cells), sqrtf(most_cells * tall / wide)));
  across_ = ruler(x, Lesser(wide, most_cells / down_.steps));
  if (across_.steps * down_.steps >= 4) cells_.resize(across_.steps * down_.steps);
  for (const SizedBox& box : boxes) File(box);
  refile_at_ *= 4;
}

void Suppressor::Restart(const OverlapRule& rule) {
  rule_ = rule;
  unfiled_.Clear();
  cells_.clear();
  kept_ = 0;
  refile_at_ = kFirstFiling;
}

bool Suppressor::Keeps(const SizedBox& box) {
  if (Suppresses(unfiled_, box) || (!cells_.empty() && AnyFiledSuppresses(box))) return false;
  File(box);
  rule_.AfterKeeping();
  if (++kept_ == refile_at_) Refile();
  return true;
}

}  // namespace ortops::detection::ORTOPS_ISA

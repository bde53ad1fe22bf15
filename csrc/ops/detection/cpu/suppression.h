// The suppression core on the CPU: one candidate against a vector of earlier boxes at a time.
#pragma once

#include <vector>

#include "cpu/simd.h"
#include "generated/detection.h"
#include "ops/detection/geometry.h"

namespace ortops::detection::ORTOPS_ISA {

class BoxList {
 public:
  int size() const { return size_; }

  void Clear() {
    blocks_.clear();
    size_ = 0;
  }

  void Add(const SizedBox& box) {
    const int lane = size_++ % kLanes;
    if (size_ == 1) blocks_.reserve(32 / kLanes);
    if (lane == 0) blocks_.emplace_back();
    // Whole vectors, because the next candidate's loads would wait for a store of one lane.
    const auto mine = hn::RebindMask(Floats(), hn::Eq(hn::Iota(Ints(), 0), hn::Set(Ints(), lane)));
    const auto put = [&](float value, float* lanes) {
      hn::Store(hn::IfThenElse(mine, hn::Set(Floats(), value), hn::Load(Floats(), lanes)), Floats(), lanes);
    };
    Block& block = blocks_.back();
    put(box.x1, block.x1);
    put(box.y1, block.y1);
    put(box.x2, block.x2);
    put(box.y2, block.y2);
    put(box.area, block.area);
  }

  SizedBox operator[](int index) const {
    const Block& block = blocks_[index / kLanes];
    const int lane = index % kLanes;
    return {{block.x1[lane], block.y1[lane], block.x2[lane], block.y2[lane]}, block.area[lane]};
  }

  // Calls visit(first, overlaps) for the boxes from each `first` on, until it returns true. Lanes past the
  // end overlap by 0.
  template <class Visit>
  HWY_INLINE bool AnyOverlaps(const SizedBox& box, float extra_pixel, const Visit& visit) const {
    const Floats d;
    const auto x1 = hn::Set(d, box.x1), y1 = hn::Set(d, box.y1), x2 = hn::Set(d, box.x2),
               y2 = hn::Set(d, box.y2);
    const auto area = hn::Set(d, box.area), extra = hn::Set(d, extra_pixel);
    const auto overlaps = [&](const Block& block) {
      const auto left = hn::Load(d, block.x1), top = hn::Load(d, block.y1);
      const auto right = hn::Load(d, block.x2), bottom = hn::Load(d, block.y2);
      const auto width = hn::Add(hn::Sub(hn::Min(x2, right), hn::Max(x1, left)), extra);
      const auto height = hn::Add(hn::Sub(hn::Min(y2, bottom), hn::Max(y1, top)), extra);
      const auto shared = hn::Mul(width, height);
      const auto either = hn::Sub(hn::Add(area, hn::Load(d, block.area)), shared);
      const auto apart =
          hn::Or(hn::Or(hn::Gt(left, x2), hn::Lt(right, x1)), hn::Or(hn::Gt(top, y2), hn::Lt(bottom, y1)));
      return hn::IfThenZeroElse(apart, hn::Div(shared, either));
    };
    const Block* block = blocks_.data();
    int first = 0;
    for (; size_ - first >= kLanes; first += kLanes) {
      if (visit(first, overlaps(*block++))) return true;
    }
    return first < size_ && visit(first, hn::IfThenElseZero(hn::FirstN(d, size_ - first), overlaps(*block)));
  }

 private:
  struct alignas(sizeof(FloatVector)) Block {
    float x1[kLanes], y1[kLanes], x2[kLanes], y2[kLanes], area[kLanes];
  };

  std::vector<Block> blocks_;
  int size_ = 0;
};

// Greedy suppression among candidates that are offered best first.
//
// Boxes that overlap by more than the threshold have nearby centres. Once many are kept, they are therefore
// filed in the cells of a grid, and a candidate meets only the cells within its reach.
class Suppressor {
 public:
  explicit Suppressor(const OverlapRule& rule) : rule_(rule) {}

  bool Keeps(const SizedBox& box);

  // Starts on another list, in the same memory.
  void Restart(const OverlapRule& rule);

 private:
  static constexpr int kFirstFiling = 32 * kLanes;

  // Equal steps along one axis. The first and the last have no outer bound.
  struct Ruler {
    float origin = 0, steps_per_unit = 0;
    int steps = 1;

    // Never falls as `position` rises.
    int StepAt(float position) const {
      return Lesser(Greater(0.0f, (position - origin) * steps_per_unit), steps - 1.0f);
    }
  };

  bool Suppresses(const BoxList& kept, const SizedBox& box) const;
  bool AnyFiledSuppresses(const SizedBox& box) const;
  float Reach(float first, float last) const;
  void File(const SizedBox& box);
  void Refile();

  OverlapRule rule_;
  BoxList unfiled_;
  std::vector<BoxList> cells_;
  Ruler across_, down_;
  int64_t kept_ = 0, refile_at_ = kFirstFiling;
};

}  // namespace ortops::detection::ORTOPS_ISA

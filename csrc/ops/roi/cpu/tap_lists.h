// Lists of weighted cells along one axis, and how a bin's samples merge into one.
#pragma once

#include <cstring>

#include "cpu/vectors.h"
#include "generated/roi.h"
#include "ops/roi/geometry.h"

namespace ortops::roi::ORTOPS_ISA {

struct Tap {
  int cell;
  float weight;
};

// Consecutive lists of `room` entries each: the number of taps, then the taps by rising cell.
// They must be filled in order, since filling one may spoil the entry after it.
struct TapLists {
  Tap* entries;
  int room;

  TapLists From(int64_t list) const { return {entries + list * room, room}; }

  // Sets the first list.
  void Assign(Span cells, float weight) const {
    const int count = entries->cell = Lesser(cells.size(), room - 1);
    for (int index = 0; index < count; ++index) entries[1 + index] = {cells.begin + index, weight};
  }
};

// Counts and SampleAt, for one sample of each of kLanes bins.
struct LaneSamples {
  template <class PointOfLane>
  HWY_INLINE LaneSamples(const PointOfLane& point_of, int size, float margin) {
    float points[kLanes];
#pragma GCC unroll 1  // Left a loop, it becomes one vector operation.
    for (int lane = 0; lane < kLanes; ++lane) points[lane] = point_of(lane);
    const FloatVector point = hn::LoadU(Floats(), points), last = Splat(size - 1);
    const auto near = hn::And(hn::Ge(point, Splat(-margin)), hn::Le(point, hn::Add(last, Splat(margin))));
    counts = hn::RebindMask(Ints(), hn::And(near, hn::Ge(last, Splat(0))));
    const FloatVector inside = hn::IfThenElseZero(hn::Gt(point, Splat(0)), hn::Min(point, last));
    low = hn::ConvertInRangeTo(Ints(), inside);
    fraction = hn::Sub(inside, hn::ConvertTo(Floats(), low));
  }

  hn::Mask<Ints> counts;
  IntVector low;
  FloatVector fraction;
};

// Fills up to kLanes lists at once, without a branch. As samples rise, only the last two taps can be met
// again, so each lane holds those two and writes them out after every sample.
class TapMerger {
 public:
  // Each sample adds `1 / divisor` in all.
  TapMerger(TapLists lists, int list_count, IntVector divisor)
      : lists_(lists),
        list_count_(list_count),
        factor_(hn::Div(Splat(1), hn::ConvertTo(Floats(), hn::Max(divisor, hn::Set(Ints(), 1))))) {}

  // With `slope`, takes the derivative of the sample's value by its position.
  HWY_INLINE void Add(const LaneSamples& samples, bool slope = false) {
    const Ints d;
    const auto as_floats = [](auto mask) { return hn::RebindMask(Floats(), mask); };
    const IntVector one = hn::Set(d, 1), capacity = hn::Set(d, lists_.room - 1);
    const auto straddles = hn::RebindMask(d, hn::Gt(samples.fraction, Splat(0)));
    const auto taken = slope ? hn::And(samples.counts, straddles) : samples.counts;
    const auto same = hn::Eq(samples.low, low_), next = hn::Eq(samples.low, hn::Add(low_, one));

    const FloatVector on_low =
        hn::IfThenElse(as_floats(same), low_weight_, hn::IfThenElseZero(as_floats(next), high_weight_));
    const FloatVector on_high = hn::IfThenElseZero(as_floats(same), high_weight_);
    const FloatVector to_low = slope ? Splat(-1) : hn::Sub(Splat(1), samples.fraction);
    const FloatVector to_high = slope ? Splat(1) : samples.fraction;
    low_weight_ = hn::IfThenElse(as_floats(taken), hn::Add(on_low, to_low), low_weight_);
    high_weight_ = hn::IfThenElse(as_floats(taken), hn::Add(on_high, to_high), high_weight_);

    const IntVector place = hn::IfThenElse(same, place_, hn::Add(hn::IfThenElse(next, place_, count_), one));
    place_ = hn::IfThenElse(taken, hn::Min(place, capacity), place_);
    low_ = hn::IfThenElse(taken, samples.low, low_);
    const IntVector reached = hn::Add(place_, hn::IfThenElseZero(hn::And(taken, straddles), one));
    count_ = hn::Min(hn::Max(count_, reached), capacity);
    WriteLastTaps();
  }

  HWY_INLINE void Finish() const {
    int counts[kLanes];
    hn::StoreU(count_, Ints(), counts);
    for (int lane = 0; lane < list_count_; ++lane) lists_.From(lane).entries->cell = counts[lane];
  }

 private:
  HWY_INLINE void WriteLastTaps() const {
    const Ints d;
    int places[kLanes], pairs[4 * kLanes];
    hn::StoreU(place_, d, places);
    hn::StoreInterleaved4(low_, hn::BitCast(d, hn::Mul(low_weight_, factor_)), hn::Add(low_, hn::Set(d, 1)),
                          hn::BitCast(d, hn::Mul(high_weight_, factor_)), d, pairs);
    for (int lane = 0; lane < list_count_; ++lane) {
      std::memcpy(lists_.From(lane).entries + places[lane], pairs + 4 * lane, 2 * sizeof(Tap));
    }
  }

  const TapLists lists_;
  const int list_count_;
  const FloatVector factor_;
  IntVector low_ = hn::Set(Ints(), -2), place_ = hn::Zero(Ints()), count_ = hn::Zero(Ints());
  FloatVector low_weight_ = Splat(0), high_weight_ = Splat(0);
};

}  // namespace ortops::roi::ORTOPS_ISA

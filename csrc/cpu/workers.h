// Work shared out so that each thread sets itself up once, and then takes neighbouring items.
#pragma once

#include <atomic>
#include <vector>

#include "cpu/parallel.h"

namespace ortops {

// One thread's way through the items: upward from its first, past those that others have taken.
class Share {
 public:
  Share(std::vector<std::atomic<bool>>& taken, int64_t count, int64_t grain, int64_t first)
      : taken_(taken), count_(count), grain_(grain), first_(first) {}

  // Calls body(item) until no item is left.
  template <class Body>
  void ForEach(const Body& body) const {
    const int64_t ranges = taken_.size();
    for (int64_t step = 0; step < ranges; ++step) {
      const int64_t range = first_ + step < ranges ? first_ + step : first_ + step - ranges;
      if (step > 0 && !Take(taken_[range])) continue;
      for (int64_t item = range * grain_; item < Lesser((range + 1) * grain_, count_); ++item) body(item);
    }
  }

  static bool Take(std::atomic<bool>& taken) {
    return !taken.load(std::memory_order_relaxed) && !taken.exchange(true, std::memory_order_relaxed);
  }

 private:
  std::vector<std::atomic<bool>>& taken_;
  int64_t count_, grain_, first_;
};

// Calls worker(share) once on each thread that finds some of `count` items left. They are taken `grain` at a
// time. Which thread gets which is left to chance, so an item's result must not depend on that.
template <class Worker>
void ParallelWorkers(Context& context, int64_t count, int64_t grain, const Worker& worker) {
  std::vector<std::atomic<bool>> taken(CeilDiv(count, grain));
  ParallelFor(context, taken.size(), [&](int64_t range) {
    if (Share::Take(taken[range])) worker(Share(taken, count, grain, range));
  });
}

}  // namespace ortops

// Work shared out over ONNX Runtime's threads.
//
// Kernels cannot see how many threads there are. They cut work by shape alone, so results never depend on it.
#pragma once

#include <algorithm>
#include <exception>
#include <mutex>

#include "core/context.h"
#include "core/host_device.h"

namespace ortops {

// Calls task(index) for each index < count. Of the tasks that throw, the lowest one's error is passed on.
template <class Task>
void ParallelFor(Context& context, int64_t count, const Task& task) {
  if (count == 1) task(int64_t{0});
  if (count <= 1) return;
  struct State {
    const Task& task;
    std::mutex mutex{};
    std::exception_ptr error{};
    size_t failed = SIZE_MAX;
  } state{task};
  const auto guarded = [](void* pointer, size_t index) noexcept {
    State& state = *static_cast<State*>(pointer);
    try {
      state.task(static_cast<int64_t>(index));
    } catch (...) {
      const std::lock_guard<std::mutex> lock(state.mutex);
      if (index < state.failed) state.error = std::current_exception();
      state.failed = std::min(state.failed, index);
    }
  };
  context.RunTasks(count, guarded, &state);
  if (state.error) std::rethrow_exception(state.error);
}

// Calls task(begin, end) on consecutive ranges of `grain` indices that cover 0..count.
template <class Task>
void ParallelRanges(Context& context, int64_t count, int64_t grain, const Task& task) {
  ParallelFor(context, CeilDiv(count, grain),
              [&](int64_t index) { task(index * grain, std::min(count, (index + 1) * grain)); });
}

}  // namespace ortops

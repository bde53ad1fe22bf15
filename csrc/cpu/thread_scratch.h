// Scratch memory that a thread keeps from task to task, so that it is still in that core's cache. The
// runtime's arena would hand it what another core wrote last.
#pragma once

#include "core/context.h"

namespace ortops {

// Uninitialised, and aligned for any vector. It lives on the stack of the thread that made it.
class ThreadMemory {
 public:
  ThreadMemory(Context& context, int64_t count, size_t element_size);
  ThreadMemory(const ThreadMemory&) = delete;
  ThreadMemory& operator=(const ThreadMemory&) = delete;
  ~ThreadMemory();

 protected:
  void* data_ = nullptr;

 private:
  Context& context_;
  size_t kept_bytes_ = 0;  // 0 if the thread's own memory had no room, and this came from the context.
};

template <class T>
class ThreadScratch : ThreadMemory {
 public:
  ThreadScratch(Context& context, int64_t count) : ThreadMemory(context, count, sizeof(T)) {}
  T* data() const { return static_cast<T*>(data_); }
};

}  // namespace ortops

// What a kernel may ask of the runtime during one run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>

#include "core/tensor.h"

namespace ortops {

class Context {
 public:
  // Allocates an output whose size depends on data. All others are allocated before the kernel is called.
  virtual Tensor Allocate(const Tensor& output, const Dims& shape) = 0;

  // Memory on the kernel's device, aligned for any vector. Tasks may call these. Prefer Scratch.
  virtual void* AllocateScratch(size_t bytes) = 0;
  virtual void FreeScratch(void* memory) = 0;

  // Calls task(state, i) for each i < count on the runtime's threads, and waits. Tasks must not throw.
  virtual void RunTasks(size_t count, void (*task)(void*, size_t), void* state) = 0;

  // The cudaStream_t to launch on.
  virtual void* stream() = 0;

  // How many runs of this node began before this one.
  virtual uint64_t run_index() const = 0;

 protected:
  ~Context() = default;
};

// Uninitialised memory on the kernel's device. On CUDA it may go out of scope while launches still use it,
// because the runtime reuses it only in stream order.
template <class T>
class Scratch {
 public:
  Scratch(Context& context, int64_t count) : context_(context) {
    if (static_cast<uint64_t>(count) > PTRDIFF_MAX / sizeof(T)) throw std::bad_alloc();
    if (count > 0) data_ = static_cast<T*>(context.AllocateScratch(count * sizeof(T)));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_) context_.FreeScratch(data_);
  }

  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  Context& context_;
  T* data_ = nullptr;
};

}  // namespace ortops

#include "cpu/thread_scratch.h"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>

#include "core/host_device.h"

namespace ortops {
namespace {

constexpr size_t kCacheLine = 64, kHugePage = 2 << 20;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kCapacity = 0;  // The sanitizer sees overruns only between separate allocations.
#else
constexpr size_t kCapacity = 2 * kHugePage;
#endif

struct Stack {
  Stack() {
#ifdef MADV_HUGEPAGE
    if (memory) madvise(memory.get(), kCapacity, MADV_HUGEPAGE);
#endif
  }

  std::unique_ptr<void, void (*)(void*)> memory{
      kCapacity ? std::aligned_alloc(kHugePage, kCapacity) : nullptr, std::free};
  size_t used = 0;
};

thread_local Stack stack;

}  // namespace

ThreadMemory::ThreadMemory(Context& context, int64_t count, size_t element_size) : context_(context) {
  if (static_cast<uint64_t>(count) > PTRDIFF_MAX / element_size) throw std::bad_alloc();
  if (count == 0) return;
  const size_t bytes = count * element_size;
  if (!stack.memory || bytes > kCapacity - stack.used) {
    data_ = context.AllocateScratch(bytes);
    return;
  }
  data_ = static_cast<char*>(stack.memory.get()) + stack.used;
  kept_bytes_ = RoundUp(bytes, kCacheLine);
  stack.used += kept_bytes_;
}

ThreadMemory::~ThreadMemory() {
  if (kept_bytes_ > 0) {
    stack.used -= kept_bytes_;
  } else if (data_) {
    context_.FreeScratch(data_);
  }
}

}  // namespace ortops

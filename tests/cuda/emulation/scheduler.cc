// Runs a grid one block at a time, with a fiber for each thread.
//
// The order is the least forgiving that CUDA allows. Each lane runs alone until it must wait, each warp runs
// ahead to the next barrier before another starts, and even blocks begin with their last thread.
#include "scheduler.h"

#include <cstdio>
#include <cstdlib>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;
char* dynamic_shared;

// Saves the callee-saved registers on this stack, notes it in `from`, and resumes the stack `to`.
extern "C" __attribute__((visibility("hidden"))) void SwitchStack(void** from, void* to);
asm(R"(
.text
SwitchStack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
)");

namespace emulation {
namespace {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 1024;
constexpr size_t kStackWords = 16384 + 40;  // No power of two, or all stacks would share cache sets.

enum class State { kReady, kAtWarpCall, kAtBarrier, kDone };

struct Thread {
  void* stack = nullptr;
  dim3 index;
  State state = State::kDone;
  unsigned lanes = 0;  // Before a warp-level call, whom it waits for; after, who came.
  uint64_t value = 0;
  int line = 0;
};

Thread threads[kMaxThreads];
Thread* current;
void* scheduler_stack;
const std::function<void()>* body;
uint64_t warp_values[kWarp];
int barrier_votes;

void Wait(State state) {
  current->state = state;
  SwitchStack(&current->stack, scheduler_stack);
}

[[noreturn]] void FiberMain() {
  while (true) {
    (*body)();
    Wait(State::kDone);
  }
}

void* NewStack() {
  void** top = new void*[kStackWords] + kStackWords;
  top[-1] = nullptr;  // Ends stack traces.
  top[-2] = reinterpret_cast<void*>(FiberMain);
  return top - 8;
}

// Releases each set of lanes that has gathered at a warp-level call, and says whether there was one.
bool ReleaseLanes(Thread* warp, int size) {
  bool released = false;
  for (int lane = 0; lane < size; ++lane) {
    if (warp[lane].state != State::kAtWarpCall) continue;
    const unsigned mask = warp[lane].lanes;
    unsigned expected = 0, arrived = 0;
    for (int other = 0; other < size; ++other) {
      expected |= unsigned{warp[other].state != State::kDone} << other;
      arrived |= unsigned{warp[other].state == State::kAtWarpCall && warp[other].lanes == mask} << other;
    }
    if (arrived != (expected & mask)) continue;
    for (int other = 0; other < size; ++other) {
      if (!(arrived >> other & 1)) continue;
      warp_values[other] = warp[other].value;
      warp[other].lanes = arrived;
      warp[other].state = State::kReady;
    }
    released = true;
  }
  return released;
}

void RunWarp(Thread* warp, int size, bool backward) {
  do {
    for (int turn = 0; turn < size; ++turn) {
      current = warp + (backward ? size - 1 - turn : turn);
      if (current->state != State::kReady) continue;
      threadIdx = current->index;
      SwitchStack(&scheduler_stack, current->stack);
    }
  } while (ReleaseLanes(warp, size));
}

// Releases the threads at the barrier, and says whether there were any.
bool ReleaseBarrier(int size) {
  int line = 0;
  barrier_votes = 0;
  for (Thread* thread = threads; thread < threads + size; ++thread) {
    if (thread->state == State::kDone) continue;
    if (thread->state == State::kAtWarpCall) Fault("a lane named in a warp-level call never reached it");
    if (line && thread->line != line) Fault("the threads of a block wait at different barriers");
    line = thread->line;
    barrier_votes += static_cast<int>(thread->value);
    thread->state = State::kReady;
  }
  return line != 0;
}

void RunBlock(int size, bool backward) {
  for (int thread = 0; thread < size; ++thread) threads[thread].state = State::kReady;
  const int warps = (size + kWarp - 1) / kWarp;
  do {
    for (int turn = 0; turn < warps; ++turn) {
      const int first = (backward ? warps - 1 - turn : turn) * kWarp;
      RunWarp(threads + first, std::min(kWarp, size - first), backward);
    }
  } while (ReleaseBarrier(size));
}

uint64_t Volume(dim3 extent) { return uint64_t{extent.x} * extent.y * extent.z; }

dim3 Unravel(uint64_t index, dim3 extent) {
  return dim3(index % extent.x, index / extent.x % extent.y, index / extent.x / extent.y);
}

}  // namespace

void Fault(const char* what) {
  fprintf(stderr, "CUDA emulation: %s\n", what);
  abort();
}

int Lane() { return (current - threads) % kWarp; }

Meeting MeetWarp(unsigned mask, uint64_t value) {
  if (!(mask >> Lane() & 1)) Fault("a lane is missing from the mask of its own warp-level call");
  current->lanes = mask;
  current->value = value;
  Wait(State::kAtWarpCall);
  return {current->lanes, warp_values};
}

int MeetBlock(bool vote, int line) {
  current->value = vote;
  current->line = line;
  Wait(State::kAtBarrier);
  return barrier_votes;
}

void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  const uint64_t blocks = Volume(gridDim), size = Volume(blockDim);
  if (blocks == 0 || gridDim.x > INT32_MAX || gridDim.y > 65535 || gridDim.z > 65535) Fault("bad grid size");
  if (size == 0 || size > kMaxThreads || blockDim.z > 64) Fault("bad block size");
  if (config.dynamicSmemBytes > 48 << 10) Fault("more than 48 KiB of shared memory");

  body = &thread;
  for (uint64_t index = 0; index < size; ++index) {
    if (!threads[index].stack) threads[index].stack = NewStack();
    threads[index].index = Unravel(index, blockDim);
  }
  std::vector<char> shared;
  for (uint64_t block = blocks; block-- > 0;) {
    shared.assign(config.dynamicSmemBytes, -1);  // NaN, or a negative index.
    dynamic_shared = shared.data();
    blockIdx = Unravel(block, gridDim);
    RunBlock(static_cast<int>(size), block % 2 == 0);
  }
}

}  // namespace emulation

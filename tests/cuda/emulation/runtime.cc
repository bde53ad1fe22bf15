// Streams, graphs and device memory.
//
// A stream runs nothing until someone waits for it. Device memory starts full of NaN, and is poisoned for
// AddressSanitizer whenever the stream is not running, so host code cannot touch it.
#include <sanitizer/asan_interface.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "scheduler.h"

using emulation::Fault;
using Work = std::vector<std::function<void()>>;

struct CUgraph_st {
  Work work;
};

struct CUstream_st {
  Work queued;
  cudaGraph_t capture = nullptr;
};

namespace {

constexpr int kMultiprocessors = 2;  // So few that small tensors make kernels loop.

// Never destroyed, since sessions may outlive this library's statics.
auto& mutex = *new std::recursive_mutex;
auto& allocations = *new std::map<const char*, size_t>;
int open_captures = 0;

bool IsOnDevice(const void* pointer) {
  auto next = allocations.upper_bound(static_cast<const char*>(pointer));
  if (next == allocations.begin()) return false;
  --next;
  return pointer <= next->first + next->second;
}

cudaError_t Enqueue(cudaStream_t stream, std::function<void()> task) {
  const std::lock_guard lock(mutex);
  if (!stream) Fault("work on the default stream, which is not the runtime's");
  (stream->capture ? stream->capture->work : stream->queued).push_back(std::move(task));
  return cudaSuccess;
}

void Release(void* memory) {
  const std::lock_guard lock(mutex);
  if (!allocations.erase(static_cast<char*>(memory))) Fault("freeing what is not device memory");
  free(memory);
}

}  // namespace

void emulation::Launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  Enqueue(config.stream, [=] { RunGrid(config, thread); });
}

void emulation::CheckArgument(const void* pointer) {
  const std::lock_guard lock(mutex);
  if (pointer && !IsOnDevice(pointer)) Fault("a kernel was given a pointer that is not to device memory");
}

const char* cudaGetErrorString(cudaError_t error) { return error ? "out of memory" : "no error"; }

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = kMultiprocessors;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  if (stream->capture) Fault("waiting for a stream that is being captured");
  if (stream->queued.empty()) return cudaSuccess;
  for (auto [memory, bytes] : allocations) ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
  for (const auto& task : std::exchange(stream->queued, {})) task();
  for (auto [memory, bytes] : allocations) ASAN_POISON_MEMORY_REGION(memory, bytes);
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t) {
  const std::lock_guard lock(mutex);
  if (posix_memalign(memory, 256, bytes)) return cudaErrorMemoryAllocation;
  memset(*memory, -1, bytes);
  ASAN_POISON_MEMORY_REGION(*memory, bytes);
  allocations[static_cast<char*>(*memory)] = bytes;
  return cudaSuccess;
}

// The task owns the memory, so a graph keeps it for as long as it can be replayed.
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  const size_t bytes = allocations.at(static_cast<char*>(memory));
  return Enqueue(stream,
                 [owner = std::shared_ptr<void>(memory, Release), bytes] { memset(owner.get(), -1, bytes); });
}

cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t stream) {
  emulation::CheckArgument(memory);
  return Enqueue(stream, [=] { memset(memory, byte, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  if (IsOnDevice(to) == (kind == cudaMemcpyDeviceToHost) ||
      IsOnDevice(from) == (kind == cudaMemcpyHostToDevice)) {
    Fault("a copy's pointers do not match its direction");
  }
  return Enqueue(stream, [=] { memcpy(to, from, bytes); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = stream->capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (stream->capture) Fault("a capture began within another");
  ++open_captures;
  stream->capture = new CUgraph_st;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (!stream->capture) Fault("ending a capture that never began");
  --open_captures;
  *graph = std::exchange(stream->capture, nullptr);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  *executable = new CUgraph_st(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (const auto& task : executable->work) Enqueue(stream, task);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  if (open_captures > 0) Fault("a graph was destroyed during a capture");
  return cudaGraphDestroy(executable);
}

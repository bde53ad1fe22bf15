// Queues work on the runtime's stream. Only Download waits, so everything else can be captured in a graph.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>

#include "core/context.h"
#include "core/host_device.h"

namespace ortops::cuda {

constexpr int kThreads = 256;  // A block size that suits every supported card.

inline void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(Text("CUDA: ", cudaGetErrorString(error)));
}

inline cudaStream_t StreamOf(Context& context) { return static_cast<cudaStream_t>(context.stream()); }

// Of the device that the runtime has made current for this run.
inline int Multiprocessors() {
  int device = 0, count = 0;
  Check(cudaGetDevice(&device));
  Check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
  return count;
}

// Blocks for `count` items, but no more than fill the device a few times: the kernel must loop.
inline unsigned BlocksFor(int64_t count, int64_t per_block = kThreads) {
  return static_cast<unsigned>(Lesser(CeilDiv(count, per_block), int64_t{32} * Multiprocessors()));
}

struct Grid {
  dim3 blocks;
  dim3 threads = kThreads;
  size_t shared_bytes = 0;  // For DynamicShared; with the static arrays, at most 48 KiB.
};

// An empty grid does nothing.
template <class... Parameters, class... Arguments>
void Launch(Context& context, void (*kernel)(Parameters...), Grid grid, const Arguments&... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = StreamOf(context);
  Check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class T>
void Zero(Context& context, T* memory, int64_t count) {
  if (count > 0) Check(cudaMemsetAsync(memory, 0, count * sizeof(T), StreamOf(context)));
}

// A replayed graph repeats the launches of one run, which is wrong if the host must decide them anew.
inline void RefuseCapture(Context& context, const char* reason) {
  cudaStreamCaptureStatus status{};
  Check(cudaStreamIsCapturing(StreamOf(context), &status));
  if (status != cudaStreamCaptureStatusNone) {
    throw std::runtime_error(Text("cannot be captured in a CUDA graph, because ", reason));
  }
}

// Waits for the stream and reads one value: the size of an output. Call it at most once in a run.
template <class T>
T Download(Context& context, const T* on_device) {
  RefuseCapture(context, "the size of its output depends on the data");
  T value;
  Check(cudaMemcpyAsync(&value, on_device, sizeof(T), cudaMemcpyDeviceToHost, StreamOf(context)));
  Check(cudaStreamSynchronize(StreamOf(context)));
  return value;
}

}  // namespace ortops::cuda

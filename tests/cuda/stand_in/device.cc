#include "device.h"

#include <cstdint>

namespace stand_in {
namespace {

cudaGraphExec_t captured = nullptr;

// Non-blocking, so that a kernel launched on the default stream would race with it.
cudaStream_t Stream() {
  static const cudaStream_t stream = [] {
    // By default each wait would return freed memory to the system, which spoils timings.
    cudaMemPool_t pool = nullptr;
    uint64_t keep = UINT64_MAX;
    cudaDeviceGetDefaultMemPool(&pool, 0);
    cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep);
    cudaStream_t created = nullptr;
    cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking);
    return created;
  }();
  return stream;
}

}  // namespace

cudaError_t Wait() {
  cudaStreamCaptureStatus status{};
  if (const cudaError_t error = cudaStreamIsCapturing(Stream(), &status)) return error;
  return status == cudaStreamCaptureStatusNone ? cudaStreamSynchronize(Stream()) : cudaSuccess;
}

}  // namespace stand_in

using stand_in::captured, stand_in::Stream, stand_in::Wait;

cudaStream_t StandInStream() { return Stream(); }

void* StandInAllocate(size_t bytes) {
  void* memory = nullptr;
  return bytes > 0 && cudaMallocAsync(&memory, bytes, Stream()) == cudaSuccess ? memory : nullptr;
}

void StandInFree(void* memory) {
  if (memory) cudaFreeAsync(memory, Stream());
}

cudaError_t StandInCopy(void* to, bool to_device, const void* from, bool from_device, size_t bytes) {
  if (bytes == 0) return cudaSuccess;
  const cudaMemcpyKind kind = !to_device    ? cudaMemcpyDeviceToHost
                              : from_device ? cudaMemcpyDeviceToDevice
                                            : cudaMemcpyHostToDevice;
  if (const cudaError_t error = cudaMemcpyAsync(to, from, bytes, kind, Stream())) return error;
  return Wait();
}

// The last graph goes first: destroying it during a capture would spoil that capture.
cudaError_t StandInBeginCapture() {
  if (const cudaError_t error = Wait()) return error;
  if (captured) cudaGraphExecDestroy(captured);
  captured = nullptr;
  return cudaStreamBeginCapture(Stream(), cudaStreamCaptureModeGlobal);
}

cudaError_t StandInEndCapture() {
  cudaGraph_t graph = nullptr;
  if (const cudaError_t error = cudaStreamEndCapture(Stream(), &graph)) return error;
  const cudaError_t error = cudaGraphInstantiateWithFlags(&captured, graph, 0);
  cudaGraphDestroy(graph);
  return error;
}

cudaError_t StandInReplay(int times) {
  for (int time = 0; time < times; ++time) {
    if (const cudaError_t error = cudaGraphLaunch(captured, Stream())) return error;
  }
  return Wait();
}

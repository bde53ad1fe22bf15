// A CUDA runtime that runs nothing. On it, ONNX Runtime's CUDA provider places a model's nodes without a
// card. tests/support/launches.py adds the other functions that it imports, which only report success.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  *card = {};
  card->major = 9;
  card->warpSize = 32;
  card->multiProcessorCount = 132;
  card->maxThreadsPerBlock = card->maxThreadsPerMultiProcessor = 1024;
  card->sharedMemPerBlock = 48 << 10;
  for (int axis = 0; axis < 3; ++axis) {
    card->maxGridSize[axis] = 65535;
    card->maxThreadsDim[axis] = 1024;
  }
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = size_t{8} << 30;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return posix_memalign(address, 256, bytes) == 0 ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaMallocHost(void** address, size_t bytes) { return cudaMalloc(address, bytes); }

cudaError_t cudaFree(void* address) {
  std::free(address);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy(to, from, bytes, kind);
}

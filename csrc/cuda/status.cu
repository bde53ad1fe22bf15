// Tells Python whether the CUDA kernels can run here.
#include <cuda_runtime.h>

namespace ortops::cuda {
namespace {

__global__ void Probe() {}

}  // namespace

// Null if they can. The probe fails on a card that none of the compiled architectures serves.
extern "C" __attribute__((visibility("default"))) const char* OrtopsCudaProblem() {
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, Probe);
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace ortops::cuda

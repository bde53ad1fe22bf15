// Tells Python how the CUDA kernels were built, and whether they can run here.
#include <cuda_runtime.h>

#include "core/error.h"

namespace ortops::cuda {
namespace {

__global__ void Probe() {}

std::string FindProblem(int device) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver was found";
  if (driver / 1000 < CUDART_VERSION / 1000) {
    return Text("the NVIDIA driver supports CUDA ", driver / 1000, ", and ortops was built with CUDA ",
                CUDART_VERSION / 1000);
  }
  cudaFuncAttributes attributes;
  cudaError_t error = cudaSetDevice(device);
  // This fails on a card that none of the compiled architectures serves.
  if (error == cudaSuccess) error = cudaFuncGetAttributes(&attributes, Probe);
  return error == cudaSuccess ? "" : Text("GPU ", device, ": ", cudaGetErrorString(error));
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const char* OrtopsCudaBuild() { return ORTOPS_CUDA_BUILD; }

// Null if there is none.
extern "C" __attribute__((visibility("default"))) const char* OrtopsCudaProblem(int device) {
  thread_local std::string problem;
  problem = FindProblem(device);
  return problem.empty() ? nullptr : problem.c_str();
}

}  // namespace ortops::cuda

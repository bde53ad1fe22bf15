#include "cuda/launch.h"
#include "cuda/running_sum.h"
#include "cuda/threads.h"

namespace ortops::cuda {
namespace {

__global__ void RunningSum(const int* counts, int64_t count, int64_t* starts) {
  int64_t total = 0;
  bool negative = false;
  for (int64_t first = 0; first < count; first += blockDim.x) {
    const int64_t index = first + threadIdx.x, value = index < count ? counts[index] : 0;
    const Prefix<int64_t> prefix = BlockPrefixSum(value);
    if (index < count) starts[index] = total + prefix.before;
    total += prefix.total;
    negative |= value < 0;
  }
  negative = __syncthreads_or(negative);
  if (threadIdx.x == 0) starts[count] = negative ? -1 : total;
}

}  // namespace

void LaunchRunningSum(Context& context, const int* counts, int64_t count, int64_t* starts) {
  Launch(context, RunningSum, {1, count > kWarp ? 256u : kWarp}, counts, count, starts);
}

}  // namespace ortops::cuda

// The noise and the layout of GumbelSoftmax, shared by the CPU and CUDA kernels.
//
// The noise is SplitMix64 used as a counter-based generator: element i gets output i of a stream that the
// seed and the run's index choose. It is therefore the same on every device and at any thread count.
#pragma once

#include <cfloat>

#include "core/host_device.h"
#include "generated/tensor.h"

namespace ortops::tensor {

constexpr uint64_t kCounterStep = 0x9e3779b97f4a7c15;
constexpr uint64_t kFirstMultiplier = 0xbf58476d1ce4e5b9;
constexpr uint64_t kSecondMultiplier = 0x94d049bb133111eb;

ORTOPS_HD uint64_t Scramble(uint64_t counter) {
  counter = (counter ^ (counter >> 30)) * kFirstMultiplier;
  counter = (counter ^ (counter >> 27)) * kSecondMultiplier;
  return counter ^ (counter >> 31);
}

// The counter of element 0. Without a seed it is new at each call.
uint64_t FirstCounter(const std::optional<int64_t>& seed, uint64_t run_index);

// An odd multiple of 2^-24, so never 0 or 1.
ORTOPS_HD float DrawUniform(uint64_t first_counter, uint64_t index) {
  return static_cast<float>(static_cast<int32_t>(Scramble(first_counter + index * kCounterStep) >> 40) | 1) *
         0x1p-24f;
}

constexpr float kLeastUniform = 0x1p-126f;
constexpr float kGreatestUniform = 1 - 0x1p-24f;
constexpr float kLn2 = 0.69314718f;

// These stay finite at the coldest temperatures, so that 0 times them stays 0.
inline float Reciprocal(float temperature) { return Lesser(1 / temperature, FLT_MAX); }
// Turns a difference of noisy logits into a power of 2.
inline float ExponentScale(float temperature) { return Reciprocal(temperature * kLn2); }

// A tensor seen as [outer, classes, inner].
struct ClassLayout {
  ClassLayout(const Dims& shape, int64_t axis);

  int64_t outer, classes, inner;
};

}  // namespace ortops::tensor

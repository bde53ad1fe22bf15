// What turns sums into output, for a block of pixels that lie at even steps and some of their channels.
#pragma once

#include "cpu/activation.h"
#include "generated/convolution.h"

namespace ortops::convolution::ORTOPS_ISA {

constexpr int64_t kLineFloats = 16;  // in a cache line

// Asks for `from[offset]`, which need not exist, to be brought into L2.
HWY_INLINE void Prefetch(const float* from, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(from) + offset * sizeof(float)), 0,
                     2);
}

struct Ending {
  Activation activation;
  const float* bias;
  const float* residual;
  int64_t residual_stride;
  bool residual_last;
  float* output;
  int64_t output_stride;

  // Finishes a tile of sums, which begins at that row and column of the block. `dispatch(loop)` calls `loop`
  // with the activation's function.
  template <int kRows, int kVectors, class Lanes, class Dispatch>
  HWY_INLINE void Finish(FloatVector (&sums)[kRows][kVectors], int64_t row, int64_t column, Lanes lanes,
                         const Dispatch& dispatch) const {
    const auto for_each = [&](const auto& visit) {
      Unrolled<kRows>([&](int i) {
        Unrolled<kVectors>([&](int j) { visit(sums[i][j], row + i, column + j * kLanes); });
      });
    };
    const auto add = [&](const float* from, int64_t stride) {
      for_each([=](FloatVector& sum, int64_t i, int64_t j) {
        sum = hn::Add(sum, lanes.Load(from + i * stride + j));
      });
    };
    if (bias) add(bias, 0);
    if (residual && !residual_last) add(residual, residual_stride);
    dispatch(
        [&](auto activate) { for_each([&](FloatVector& sum, int64_t, int64_t) { sum = activate(sum); }); });
    if (residual && residual_last) add(residual, residual_stride);
    for_each([lanes, to = output, stride = output_stride](FloatVector& sum, int64_t i, int64_t j) {
      lanes.Store(sum, to + i * stride + j);
    });
  }

  // The same on whole vectors in a kernel's registers, for a cheap activation.
  template <int kRows, int kVectors>
  HWY_INLINE void FinishTile(FloatVector (&sums)[kRows][kVectors], int64_t row, int64_t column) const {
    Finish(sums, row, column, AllLanes<Floats>(), [&](const auto& loop) { activation.DispatchCheap(loop); });
  }

  template <int kRows, int kVectors>
  HWY_INLINE void PrefetchTile(int64_t row, int64_t column) const {
    const auto prefetch = [&](const float* data, int64_t stride) {
      Unrolled<kRows>([&](int i) {
        for (int at = 0; at < kVectors * kLanes; at += kLineFloats)
          Prefetch(data, (row + i) * stride + column + at);
      });
    };
    if (output) prefetch(output, output_stride);
    if (residual) prefetch(residual, residual_stride);
  }
};

}  // namespace ortops::convolution::ORTOPS_ISA

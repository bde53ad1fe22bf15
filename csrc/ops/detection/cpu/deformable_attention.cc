// DeformableAttention. A query's samples first become addresses and weights, a vector of samples at a time;
// each head then sums its cells, a vector of channels at a time.
#include "ops/detection/deformable_attention.h"

#include <vector>

#include "cpu/parallel.h"
#include "cpu/vectors.h"

namespace ortops::detection::ORTOPS_ISA {
namespace {

// For each sample of a query, head after head: its level's size and where that head's values start.
struct Layout {
  Layout(const DeformableAttention& op, const AttentionPyramid& pyramid) : zeros(op.D) {
    for (int sample = 0; sample < op.H * op.P; ++sample) {
      const AttentionLevel& level = pyramid.LevelOf(sample % op.P);
      heights.push_back(level.height);
      widths.push_back(level.width);
      starts.push_back((level.first_cell * op.H + sample / op.P) * op.D);
    }
  }

  std::vector<int> heights, widths, starts;
  // Read in place of cells outside a level, since a weight of 0 would not hide inf.
  std::vector<float> zeros;
};

// Four taps for each sample, corner after corner.
struct Taps {
  std::vector<uintptr_t> addresses;
  std::vector<float> weights;
};

void FindTaps(const DeformableAttention& op, const Layout& layout, int64_t query, Taps& taps) {
  const int64_t count = op.H * op.P;
  const unsigned cell_size = op.H * op.D;
  const bool unit = op.coordinates == DeformableAttention::Coordinates::kUnit;
  const auto values = reinterpret_cast<uintptr_t>(op.value.as<float>() + query / op.Q * op.S * cell_size);
  const auto zeros = reinterpret_cast<uintptr_t>(layout.zeros.data());
  const float* locations = op.locations.as<float>() + 2 * query * count;
  const float* attention = op.weights.as<float>() + query * count;
  const int *heights = layout.heights.data(), *widths = layout.widths.data(), *starts = layout.starts.data();
  uintptr_t* addresses = taps.addresses.data();
  float* weights = taps.weights.data();
#pragma GCC ivdep
  for (int64_t sample = 0; sample < count; ++sample) {
    const int height = heights[sample], width = widths[sample];
    const Straddle x = StraddleAt(locations[2 * sample], width, unit);
    const Straddle y = StraddleAt(locations[2 * sample + 1], height, unit);
    HWY_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) {
      const WeightedCell tap = TapAt(x, y, height, width, corner);
      const uintptr_t address = values + sizeof(float) * (starts[sample] + tap.cell * cell_size);
      addresses[corner * count + sample] = tap.cell < 0 ? zeros : address;
      weights[corner * count + sample] = tap.weight * attention[sample];
    }
  }
}

// Sums one head's taps for `channels` channels from `first` on: two whole vectors, or at most one.
template <int kVectors>
HWY_INLINE void SumTaps(const Taps& taps, int64_t begin, int64_t end, int first, int channels, float* y) {
  const Floats d;
  const int64_t count = taps.weights.size() / 4;
  FloatVector sums[4][kVectors];
  for (auto& corner : sums) std::fill_n(corner, kVectors, hn::Zero(d));
  for (int64_t sample = begin; sample < end; ++sample) {
    HWY_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) {
      const float* cell = reinterpret_cast<const float*>(taps.addresses[corner * count + sample]) + first;
      const auto weight = hn::Set(d, taps.weights[corner * count + sample]);
      for (int part = 0; part < kVectors; ++part) {
        const auto values = kVectors > 1 ? hn::LoadU(d, cell + part * kLanes) : LoadFirst(d, cell, channels);
        sums[corner][part] = hn::MulAdd(weight, values, sums[corner][part]);
      }
    }
  }
  for (int part = 0; part < kVectors; ++part) {
    const auto sum = hn::Add(hn::Add(sums[0][part], sums[1][part]), hn::Add(sums[2][part], sums[3][part]));
    StoreFirst(sum, d, y + first + part * kLanes, channels / kVectors);
  }
}

}  // namespace

void Run(const DeformableAttention& op, Context& context) {
  const AttentionPyramid pyramid = PyramidOf(op);
  if (op.y.size() == 0) return;
  const Layout layout(op, pyramid);
  const int depth = op.D;
  const int64_t count = op.H * op.P,
                grain = CeilDiv<int64_t>(1 << 17, (count + 1) * CeilDiv(op.D, int64_t{32}) * 32);
  ParallelRanges(context, op.N * op.Q, grain, [&](int64_t begin, int64_t end) {
    Taps taps{std::vector<uintptr_t>(4 * count), std::vector<float>(4 * count)};
    for (int64_t query = begin; query < end; ++query) {
      FindTaps(op, layout, query, taps);
      for (int64_t head = 0; head < op.H; ++head) {
        float* y = op.y.as<float>() + (query * op.H + head) * depth;
        const int64_t first = head * op.P, last = first + op.P;
        int channel = 0;
        for (; depth - channel >= 2 * kLanes; channel += 2 * kLanes)
          SumTaps<2>(taps, first, last, channel, 2 * kLanes, y);
        for (int part; (part = Lesser(depth - channel, kLanes)) > 0; channel += part) {
          SumTaps<1>(taps, first, last, channel, part, y);
        }
      }
    }
  });
}

}  // namespace ortops::detection::ORTOPS_ISA

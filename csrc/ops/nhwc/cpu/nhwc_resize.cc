// NhwcResize. Positions are computed in float32 and in ONNX Runtime's order, so that the same cells win.
#include <cmath>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/vectors.h"
#include "generated/nhwc.h"

namespace ortops::nhwc::ORTOPS_ISA {
namespace {

using Mapping = NhwcResize::Mapping;
using Rounding = NhwcResize::Rounding;

constexpr int64_t kElementsPerTask = 1 << 15;

// The two cells between which a position lies. For `nearest` both are the nearest one.
struct Neighbours {
  int64_t low, high;
  float high_weight;
};

float Position(Mapping mapping, float index, float old_size, float new_size) {
  const float scale = new_size / old_size;
  if (mapping == Mapping::kAsymmetric) return index / scale;
  if (new_size == 1 && mapping != Mapping::kHalfPixel) return 0;
  if (mapping == Mapping::kAlignCorners) return index * (old_size - 1) / (new_size - 1);
  return (index + 0.5f) / scale - 0.5f;
}

float Rounded(Rounding rounding, float position) {
  if (rounding == Rounding::kFloor) return std::floor(position);
  if (rounding == Rounding::kCeil) return std::ceil(position);
  const bool is_tie = position == std::floor(position) + 0.5f;
  return is_tie && rounding == Rounding::kRoundPreferFloor ? std::floor(position) : std::round(position);
}

Neighbours NeighboursOf(const NhwcResize& op, int axis, int64_t index) {
  const int64_t size = op.x.shape[axis];
  const float position =
      Lesser<float>(Greater(Position(op.mapping, index, size, op.y.shape[axis]), 0.0f), size - 1);
  const bool is_nearest = op.mode == NhwcResize::Mode::kNearest;
  const int64_t low = Lesser<int64_t>(is_nearest ? Rounded(op.rounding, position) : position, size - 1);
  return {low, is_nearest ? low : Lesser(low + 1, size - 1), position - low};
}

// Writes the run of `length` floats that lies between two of those that start at `from`.
HWY_INLINE void Interpolate(const float* from, const Neighbours& between, int64_t length, float* to) {
  const float *low = from + between.low * length, *high = from + between.high * length;
  if (low == high) {
    return ForEachVector(
        length, [&](int64_t index, auto lanes) { lanes.Store(lanes.Load(low + index), to + index); });
  }
  const FloatVector low_weight = Splat(1 - between.high_weight), high_weight = Splat(between.high_weight);
  ForEachVector(length, [&](int64_t index, auto lanes) {
    const FloatVector part = hn::Mul(lanes.Load(low + index), low_weight);
    lanes.Store(hn::MulAdd(lanes.Load(high + index), high_weight, part), to + index);
  });
}

}  // namespace

void Run(const NhwcResize& op, Context& context) {
  if (op.y.size() == 0) return;
  const int64_t height = op.y.shape[1], width = op.y.shape[2], line_length = op.W * op.C;
  std::vector<Neighbours> columns(width);
  for (int64_t column = 0; column < width; ++column) columns[column] = NeighboursOf(op, 2, column);
  ParallelRanges(
      context, op.N * height, 1 + kElementsPerTask / (width * op.C), [&](int64_t begin, int64_t end) {
        const Scratch<float> blended(context, line_length);
        for (int64_t row = begin; row < end; ++row) {
          const Neighbours rows = NeighboursOf(op, 1, row % height);
          const float* image = op.x.as<float>() + row / height * op.H * line_length;
          const float* line = rows.low == rows.high ? image + rows.low * line_length : blended.data();
          if (rows.low != rows.high) Interpolate(image, rows, line_length, blended.data());
          for (int64_t column = 0; column < width; ++column) {
            Interpolate(line, columns[column], op.C, op.y.as<float>() + (row * width + column) * op.C);
          }
        }
      });
}

}  // namespace ortops::nhwc::ORTOPS_ISA

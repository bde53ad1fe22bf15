// NhwcPool. A window's rows are merged into one line, and then each window's columns of that line.
#include "cpu/parallel.h"
#include "cpu/vector_math.h"
#include "generated/nhwc.h"

namespace ortops::nhwc::ORTOPS_ISA {
namespace {

constexpr int64_t kElementsPerTask = 1 << 15;

struct Largest {
  // All bits set is a NaN, and AtLeast keeps one that `so_far` already has.
  static HWY_INLINE FloatVector Merge(FloatVector so_far, FloatVector next) {
    return hn::Or(AtLeast(so_far, next), hn::VecFromMask(Floats(), hn::IsNaN(next)));
  }
  static HWY_INLINE FloatVector Finish(FloatVector merged, float) { return merged; }
};

struct Mean {
  static HWY_INLINE FloatVector Merge(FloatVector so_far, FloatVector next) { return hn::Add(so_far, next); }
  static HWY_INLINE FloatVector Finish(FloatVector merged, float factor) {
    return hn::Mul(merged, Splat(factor));
  }
};

// The cells of one window along one axis, without the padding. There is always at least one.
struct Window {
  int64_t first, count;

  Window(const NhwcPool& op, int axis, int64_t index) {
    const int64_t start = index * op.strides[axis] - op.pads[axis];
    first = Greater<int64_t>(start, 0);
    count = Lesser(start + op.kernel_shape[axis], op.x.shape[1 + axis]) - first;
  }
};

// Merges `count` consecutive runs of `length` floats into one.
template <class Mode>
HWY_INLINE void MergeRuns(const float* from, int64_t count, int64_t length, float factor, float* to) {
  const auto merge = [&](auto runs) {
    ForEachVector(length, [&](int64_t index, auto lanes) {
      FloatVector merged = lanes.Load(from + index);
      for (int64_t run = 1; run < runs; ++run)
        merged = Mode::Merge(merged, lanes.Load(from + run * length + index));
      lanes.Store(Mode::Finish(merged, factor), to + index);
    });
  };
  if (count == 2) return merge(std::integral_constant<int64_t, 2>());
  if (count == 3) return merge(std::integral_constant<int64_t, 3>());
  merge(count);
}

template <class Mode>
void Pool(const NhwcPool& op, Context& context) {
  const int64_t height = op.y.shape[1], width = op.y.shape[2], line_length = op.W * op.C;
  ParallelRanges(context, op.N * height, 1 + kElementsPerTask / line_length, [&](int64_t begin, int64_t end) {
    const Scratch<float> line(context, line_length);
    for (int64_t row = begin; row < end; ++row) {
      const Window rows(op, 0, row % height);
      const float* top = op.x.as<float>() + (row / height * op.H + rows.first) * line_length;
      MergeRuns<Mode>(top, rows.count, line_length, 1, line.data());
      for (int64_t column = 0; column < width; ++column) {
        const Window columns(op, 1, column);
        const int64_t cells = op.count_include_pad ? op.kernel_shape.Product() : rows.count * columns.count;
        MergeRuns<Mode>(&line[columns.first * op.C], columns.count, op.C, 1 / static_cast<float>(cells),
                        op.y.as<float>() + (row * width + column) * op.C);
      }
    }
  });
}

}  // namespace

void Run(const NhwcPool& op, Context& context) {
  if (op.y.size() == 0) return;
  op.mode == NhwcPool::Mode::kMax ? Pool<Largest>(op, context) : Pool<Mean>(op, context);
}

}  // namespace ortops::nhwc::ORTOPS_ISA

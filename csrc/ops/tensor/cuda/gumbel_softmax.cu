// GumbelSoftmax and its gradient. A team of threads reads each slice twice; the second read hits the cache.
#include "cuda/launch.h"
#include "cuda/numbers.h"
#include "cuda/threads.h"
#include "ops/tensor/sampling.h"

namespace ortops::tensor::cuda {
namespace {

constexpr int kClassesPerThread = 4;

// The threads that share a slice: up to a warp of them, or a whole block.
struct Teams {
  ClassLayout layout;
  int size;

  explicit Teams(const ClassLayout& layout)
      : layout(layout), size(TeamFor(layout.classes, kClassesPerThread)) {
    // Long slices need blocks to fill the device. Along a wide inner axis, small teams read whole sectors.
    const int64_t slices = layout.outer * layout.inner, enough_threads = int64_t{1024} * Multiprocessors();
    if (layout.classes >= kThreads * kClassesPerThread && slices * kWarp < enough_threads) size = kThreads;
    while (layout.inner >= 8 && size > 1 && size <= kWarp && slices * (size / 2) >= enough_threads / 4)
      size /= 2;
  }

  Grid grid() const { return {BlocksFor(layout.outer * layout.inner, kThreads / size)}; }

  // Calls body(start, classes) for each slice of this thread's team. All threads of a block call it equally
  // often.
  template <class Body>
  __device__ __forceinline__ void ForEachSlice(const Body& body) const {
    const int64_t slices = layout.outer * layout.inner, teams = kThreads / size;
    for (int64_t batch : ItemsOfBlock(CeilDiv(slices, teams))) {
      const int64_t slice = batch * teams + threadIdx.x / size,
                    outer = layout.inner == 1 ? slice : slice / layout.inner;
      const int classes = slice < slices ? layout.classes : 0;
      body(slice + outer * (layout.classes - 1) * layout.inner,
           Strided<int>{static_cast<int>(threadIdx.x % size), classes, size});
    }
  }

  template <class T, class Combine>
  __device__ __forceinline__ T Join(T value, Combine combine) const {
    return size > kWarp ? BlockReduce(value, combine) : WarpReduce(value, combine, size);
  }
};

// Of some classes: the largest noisy logit, the first class that has it, and the sum of weights relative to
// it.
struct Summary {
  float top;
  int winner;
  float sum;
};

struct JoinSummaries {
  float exponent_scale;

  __device__ __forceinline__ float Weight(float logit, float top) const {
    return logit == top ? 1 : exp2f((logit - top) * exponent_scale);
  }
  __device__ __forceinline__ Summary operator()(Summary a, Summary b) const {
    const bool first_wins = a.top > b.top || (a.top == b.top && a.winner < b.winner);
    const Summary high = first_wins ? a : b, low = first_wins ? b : a;
    return {high.top, high.winner, fmaf(low.sum, Weight(low.top, high.top), high.sum)};
  }
};

template <class T>
struct Sampler {
  const T *x, *uniform;
  T *y, *soft;
  uint64_t first_counter;
  bool hard;

  __device__ __forceinline__ float NoisyLogit(int64_t index) const {
    const float u = uniform ? Lesser(Greater(ToFloat(uniform[index]), kLeastUniform), kGreatestUniform)
                            : DrawUniform(first_counter, index);
    // The fast logarithm is too coarse near 1 for the inner one.
    return ToFloat(x[index]) - __logf(-logf(u));
  }
};

template <class T>
__global__ void Sample(Teams teams, Sampler<T> sampler, JoinSummaries join) {
  teams.ForEachSlice([&](int64_t start, Strided<int> classes) {
    Summary summary{-INFINITY, INT32_MAX, 0};
    for (int own : classes)
      summary = join(summary, {sampler.NoisyLogit(start + own * teams.layout.inner), own, 1});
    summary = teams.Join(summary, join);
    const bool valid = isfinite(summary.top) && summary.sum >= 1;
    const float scale = valid ? 1 / summary.sum : NAN;
    for (int own : classes) {
      const int64_t index = start + own * teams.layout.inner;
      const bool needs_soft = sampler.soft || !sampler.hard;
      const float soft = needs_soft ? join.Weight(sampler.NoisyLogit(index), summary.top) * scale : scale;
      if (sampler.soft) sampler.soft[index] = FromFloat<T>(soft);
      sampler.y[index] = FromFloat<T>(sampler.hard && valid ? own == summary.winner : soft);
    }
  });
}

template <class T>
__global__ void Backward(Teams teams, const T* dy, const T* soft, float scale, T* dx) {
  teams.ForEachSlice([&](int64_t start, Strided<int> classes) {
    float mean = 0;
    for (int own : classes) {
      const int64_t index = start + own * teams.layout.inner;
      mean = fmaf(ToFloat(dy[index]), ToFloat(soft[index]), mean);
    }
    mean = teams.Join(mean, Add{});
    for (int own : classes) {
      const int64_t index = start + own * teams.layout.inner;
      dx[index] = FromFloat<T>(ToFloat(soft[index]) * (ToFloat(dy[index]) - mean) * scale);
    }
  });
}

}  // namespace

void Run(const GumbelSoftmax& op, Context& context) {
  if (op.x.size() == 0) return;
  if (!op.uniform)
    RefuseCapture(context, "each replay would repeat the same noise; give it the input `uniform`");
  const uint64_t first_counter = op.uniform ? 0 : FirstCounter(op.seed, context.run_index());
  const Teams teams({op.S, op.axis});
  WithFloat(op.x, [&](auto element) {
    using T = decltype(element);
    const Sampler<T> sampler{op.x.as<T>(),    op.uniform.as<T>(), op.y.as<T>(),
                             op.soft.as<T>(), first_counter,      op.hard};
    Launch(context, Sample<T>, teams.grid(), teams, sampler, JoinSummaries{ExponentScale(op.temperature)});
  });
}

void Run(const GumbelSoftmaxGrad& op, Context& context) {
  if (op.dy.size() == 0) return;
  const Teams teams({op.S, op.axis});
  WithFloat(op.dy, [&](auto element) {
    using T = decltype(element);
    Launch(context, Backward<T>, teams.grid(), teams, op.dy.as<T>(), op.soft.as<T>(),
           Reciprocal(op.temperature), op.dx.as<T>());
  });
}

}  // namespace ortops::tensor::cuda

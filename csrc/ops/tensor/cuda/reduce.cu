// Reduce and its gradient. There are no atomics, so runs repeat exactly.
#include "cuda/elements.h"
#include "ops/tensor/reduction.h"

namespace ortops::tensor::cuda {
namespace {

constexpr int kLoadsAtOnce = 4;
constexpr int kRounds = 8;  // No total takes more additions in a row.

template <class In>
using Total = std::conditional_t<std::is_integral_v<In>, int64_t, float>;

// The type whose limits a fold starts from.
template <class In>
using Limited = std::conditional_t<std::is_integral_v<In>, In, float>;

template <class In>
__device__ __forceinline__ Total<In> Widen(In value) {
  if constexpr (std::is_integral_v<In>) {
    return value;
  } else {
    return ToFloat(value);
  }
}

struct Sum {
  template <class T>
  static constexpr T Start() {
    return 0;
  }
  __device__ __forceinline__ float operator()(float a, float b) const { return a + b; }
  __device__ __forceinline__ int64_t operator()(int64_t a, int64_t b) const {
    return uint64_t(a) + uint64_t(b);
  }
};

template <bool kLargest>
struct Extreme {
  template <class T>
  static constexpr T Start() {
    return kLargest ? kLowest<T> : kHighest<T>;
  }
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return (kLargest ? a > b : a < b) || a != a ? a : b;
  }
};

// Where a pass puts its totals. Its type is told apart at run time, which saves compiling each pair of types.
struct Sink {
  void* data;
  DataType type;
  int64_t divisor = 1;

  __device__ __forceinline__ void Set(int64_t index, float total) const {
    if (divisor != 1) total /= static_cast<float>(divisor);
    if (type == DataType::kFloat16) {
      static_cast<__half*>(data)[index] = FromFloat<__half>(total);
    } else {
      static_cast<float*>(data)[index] = total;
    }
  }
  __device__ __forceinline__ void Set(int64_t index, int64_t total) const {
    if (divisor != 1) total /= divisor;
    if (type == DataType::kInt32) {
      static_cast<int32_t*>(data)[index] = static_cast<int32_t>(total);
    } else {
      static_cast<int64_t*>(data)[index] = total;
    }
  }
};

template <class In>
using Totals = Pack<Total<In>, Pack<In>::kSize>;

// Joins, item by item, the packs at 0, `step`, 2 * `step`... Each has `width` items, and none reaches `end`.
template <class Fold, class In>
__device__ __forceinline__ Totals<In> JoinPacks(const In* from, int64_t end, int64_t step, int width,
                                                Total<In> start) {
  constexpr int kSize = Pack<In>::kSize;
  constexpr Fold join;
  Totals<In> totals;
#pragma unroll
  for (int i = 0; i < kSize; ++i) totals[i] = start;
  for (; end > 0; end -= kLoadsAtOnce * step, from += kLoadsAtOnce * step) {
    Pack<In> packs[kLoadsAtOnce];
    int counts[kLoadsAtOnce];
#pragma unroll
    for (int load = 0; load < kLoadsAtOnce; ++load) {
      counts[load] = Lesser<int64_t>(Greater<int64_t>(end - load * step, 0), width);
      packs[load] = LoadSome(from + load * step, counts[load]);
    }
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const auto item = [&](int load) { return i < counts[load] ? Widen(packs[load][i]) : start; };
      totals[i] = join(totals[i], join(join(item(0), item(1)), join(item(2), item(3))));
    }
  }
  return totals;
}

// The reduced axis is the innermost. Each chunk goes to `team` neighbouring lanes.
template <class Fold, class In>
__global__ void JoinRuns(const In* x, ReductionPass pass, int team, Total<In> start, Sink sink) {
  constexpr int kSize = Pack<In>::kSize;
  const int64_t chunks = pass.chunks(), count = pass.outer * chunks;
  const int teams = blockDim.x / team, skip = threadIdx.x % team * kSize;
  for (int64_t batch : ItemsOfBlock(CeilDiv<int64_t>(count, teams))) {
    const int64_t index = batch * teams + threadIdx.x / team;
    const int64_t row = chunks == 1 ? index : index / chunks, done = (index - row * chunks) * pass.chunk;
    const int64_t length = index < count ? Lesser(pass.chunk, pass.length - done) : 0;
    const Totals<In> totals =
        JoinPacks<Fold>(x + row * pass.length + done + skip, length - skip, team * kSize, kSize, start);
    Total<In> total = totals[0];
#pragma unroll
    for (int i = 1; i < kSize; ++i) total = Fold{}(total, totals[i]);
    total = WarpReduce(total, Fold{}, team);
    if (skip == 0 && index < count) sink.Set(index, total);
  }
}

// Joins the rows of `step` elements that each `slab` falls into; the last may be short. A chunk is thus every
// chunks()-th index of the reduced axis, so neighbouring threads read neighbours however short the inner axis
// is.
template <class Fold, class In>
__global__ void JoinRows(const In* x, int64_t outer, int64_t slab, int64_t step, Total<In> start, Sink sink) {
  constexpr int64_t kSize = Pack<In>::kSize;
  const int64_t packs = CeilDiv(step, kSize);
  for (int64_t index : GridItems(outer * packs)) {
    const int64_t own_slab = index / packs, column = (index - own_slab * packs) * kSize;
    const int width = Lesser(kSize, step - column);
    const Totals<In> totals =
        JoinPacks<Fold>(x + own_slab * slab + column, slab - column, step, width, start);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (i < width) sink.Set(own_slab * step + column + i, totals[i]);
    }
  }
}

template <class Fold, class In>
void RunPass(Context& context, const ReductionPass& pass, const In* x, Sink sink) {
  constexpr int64_t kSize = Pack<In>::kSize;
  constexpr Total<In> kStart = Fold::template Start<Limited<In>>();
  if (pass.inner == 1) {
    const int team = TeamFor(pass.length, kLoadsAtOnce * kSize);
    const Grid grid{BlocksFor(pass.outer * pass.chunks(), kThreads / team)};
    return Launch(context, JoinRuns<Fold, In>, grid, x, pass, team, kStart, sink);
  }
  const int64_t step = pass.chunks() * pass.inner;
  const Grid grid{BlocksFor(pass.outer * CeilDiv(step, kSize))};
  Launch(context, JoinRows<Fold, In>, grid, x, pass.outer, pass.length * pass.inner, step, kStart, sink);
}

template <class Fold, class In>
void RunPlan(Context& context, ReductionPlan plan, const In* x, Sink sink) {
  const ReductionPass pass = plan.Next([](const ReductionPass& pass) {
    return kRounds * kLoadsAtOnce * (pass.inner == 1 ? kWarp * Pack<In>::kSize : 1);
  });
  if (plan.done()) return RunPass<Fold>(context, pass, x, sink);
  const Scratch<Total<In>> partial(context, plan.size());
  RunPass<Fold>(context, pass, x,
                Sink{partial.data(), std::is_integral_v<In> ? DataType::kInt64 : DataType::kFloat});
  RunPlan<Fold, Total<In>>(context, plan, partial.data(), sink);
}

template <class Fold>
void FoldAxes(Context& context, const Tensor& x, AxisSet reduced, int64_t outputs, Sink sink) {
  const auto run = [&](auto element) {
    using In = decltype(element);
    if (x.size() > 0) return RunPlan<Fold, In>(context, {x.shape, reduced}, x.as<In>(), sink);
    constexpr Total<In> kStart = Fold::template Start<Limited<In>>();
    Launch(context, JoinRows<Fold, In>, {BlocksFor(outputs)}, x.as<In>(), 1, 0, outputs, kStart, sink);
  };
  if (x.type == DataType::kInt32) return run(int32_t{});
  if (x.type == DataType::kInt64) return run(int64_t{});
  WithFloat(x, run);
}

struct Spread {
  AnyFloats dy;
  float count;

  __device__ __forceinline__ float Fetch(int64_t index) const { return dy[index] / count; }
  __device__ __forceinline__ float operator()(float, float share) const { return share; }
};

// Gives `dy / ties` where x is the extreme. An absent `dy` or `ties` is read as ones.
struct GiveToExtremes {
  struct Slice {
    float extreme, share;
  };
  const float* extremes;
  AnyFloats dy;
  const float* ties;

  __device__ __forceinline__ Slice Fetch(int64_t index) const {
    const float whole = dy.data ? dy[index] : 1;
    return {extremes[index], ties ? whole / ties[index] : whole};
  }
  __device__ __forceinline__ float operator()(float x, Slice slice) const {
    return x == slice.extreme ? slice.share : 0;
  }
};

template <class Fold>
void ExtremeGrad(const ReduceGrad& op, Context& context, AxisSet reduced) {
  const Strides strides = BroadcastStrides(op.S, reduced);
  const int64_t slices = op.dy.size();
  const bool splits = op.ties == ReduceGrad::Ties::kSplit;
  const Scratch<float> extremes(context, slices), ties(context, splits ? slices : 0);
  FoldAxes<Fold>(context, op.x, reduced, slices, {extremes.data(), DataType::kFloat});
  if (splits) {
    // dx holds a 1 for each tie until they are counted.
    Broadcast(context, strides, op.x, op.dx, GiveToExtremes{extremes.data(), {}, nullptr});
    FoldAxes<Sum>(context, op.dx, reduced, slices, {ties.data(), DataType::kFloat});
  }
  Broadcast(context, strides, op.x, op.dx, GiveToExtremes{extremes.data(), op.dy, ties.data()});
}

}  // namespace

void Run(const Reduce& op, Context& context) {
  const int64_t outputs = op.y.size();
  if (outputs == 0) return;
  const AxisSet reduced = ReducedAxes(op.axes, op.S.size());
  const Sink sink{op.y.data, op.y.type, op.reduction == Reduce::Reduction::kMean ? op.x.size() / outputs : 1};
  if (op.reduction == Reduce::Reduction::kMax)
    return FoldAxes<Extreme<true>>(context, op.x, reduced, outputs, sink);
  if (op.reduction == Reduce::Reduction::kMin)
    return FoldAxes<Extreme<false>>(context, op.x, reduced, outputs, sink);
  FoldAxes<Sum>(context, op.x, reduced, outputs, sink);
}

void Run(const ReduceGrad& op, Context& context) {
  if (op.dx.size() == 0) return;
  const AxisSet reduced = ReducedAxes(op.axes, op.S.size());
  if (op.reduction == ReduceGrad::Reduction::kMax) return ExtremeGrad<Extreme<true>>(op, context, reduced);
  if (op.reduction == ReduceGrad::Reduction::kMin) return ExtremeGrad<Extreme<false>>(op, context, reduced);
  const float count = op.reduction == ReduceGrad::Reduction::kMean ? op.x.size() / op.dy.size() : 1;
  Broadcast(context, BroadcastStrides(op.S, reduced), Tensor{}, op.dx, Spread{op.dy, count});
}

}  // namespace ortops::tensor::cuda

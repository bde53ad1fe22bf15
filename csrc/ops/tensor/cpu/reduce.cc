// Reduce and its gradient.
#include "cpu/strided.h"
#include "ops/tensor/reduction.h"

namespace ortops::tensor::ORTOPS_ISA {
namespace {

constexpr int64_t kTaskElements = 1 << 16;

struct Sum {
  template <class T>
  static constexpr T kStart = 0;
  template <class V>
  static HWY_INLINE V Join(V a, V b) {
    return hn::Add(a, b);
  }
};

template <bool kLargest>
struct Extreme {
  template <class T>
  static constexpr T kStart = kLargest ? kLowest<T> : kHighest<T>;
  template <class V>
  static HWY_INLINE V Join(V a, V b) {
    const V extreme = kLargest ? hn::Max(a, b) : hn::Min(a, b);
    if constexpr (std::is_integral_v<hn::TFromV<V>>) {
      return extreme;
    } else {
      return hn::IfThenElse(hn::IsEitherNaN(a, b), hn::NaN(Floats()), extreme);
    }
  }
};

// One pass, which reads elements of type In and joins them in type Out.
template <class Fold, class In, class Out>
class Reducer {
  using D = hn::Repartition<Out, Floats>;
  using V = hn::Vec<D>;
  static constexpr int64_t kWidth = HWY_MAX_LANES_D(D);
  static constexpr int64_t kTileVectors = 256;
  static constexpr int64_t kRowsAtOnce = 8;
  static constexpr int64_t kShortRun = 16 * kWidth;
  static constexpr int kTotals = 8;
  static constexpr uintptr_t kLookAhead = 8192;  // Bytes, for a single stream.

 public:
  // No total takes more than 32 additions in a row.
  static int64_t ChooseChunk(const ReductionPass& pass) {
    if (pass.inner == 1) return 32 * kTotals * kWidth;
    return 2 * pass.inner <= kWidth ? 32 * (kWidth / pass.inner) : 8 * kRowsAtOnce;
  }

  static void Run(Context& context, const ReductionPass& pass, const In* x, Out* y) {
    const int64_t chunks = pass.outer * pass.chunks(), chunk = std::min(pass.chunk, pass.length);
    if (pass.inner == 1) {
      const int64_t grain = CeilDiv(kTaskElements / chunk, kWidth) * kWidth;
      return ParallelRanges(context, chunks, grain,
                            [&](int64_t begin, int64_t end) { JoinRuns(pass, x, y, begin, end); });
    }
    if (2 * pass.inner <= kWidth) {
      const int64_t grain = kTaskElements / (chunk * pass.inner);
      return ParallelRanges(context, chunks, grain,
                            [&](int64_t begin, int64_t end) { JoinShortRows(pass, x, y, begin, end); });
    }
    // A few rows need no running totals, and memory streams better from long stretches.
    const int64_t widest = chunk < kRowsAtOnce ? kTaskElements / 2 : kTileVectors * kWidth;
    const int64_t width = EvenWidth(pass.inner, widest), tiles = CeilDiv(pass.inner, width);
    const int64_t grain = CeilDiv(kTaskElements, chunk * width);
    ParallelFor(context, CeilDiv(chunks, grain) * tiles, [&](int64_t task) {
      const int64_t begin = task / tiles * grain, column = task % tiles * width;
      JoinRows(pass, x + column, y + column, std::min(width, pass.inner - column), begin,
               std::min(begin + grain, chunks));
    });
  }

 private:
  // Steps through the chunks, which follow one another in memory.
  struct Cursor {
    Cursor(const ReductionPass& pass, const In* x, int64_t index)
        : pass(pass),
          done(index % pass.chunks() * pass.chunk),
          data(x + (index / pass.chunks() * pass.length + done) * pass.inner) {}
    int64_t length() const { return std::min(pass.chunk, pass.length - done); }
    void Advance() {
      data += length() * pass.inner;
      done = done + pass.chunk < pass.length ? done + pass.chunk : 0;
    }

    const ReductionPass pass;
    int64_t done;
    const In* data;
  };

  static HWY_INLINE V Start() { return hn::Set(D(), Fold::template kStart<Out>); }

  template <class Lanes>
  static HWY_INLINE V Read(Lanes lanes, const In* from) {
    if constexpr (std::is_same_v<In, Out>) {
      return lanes.Load(from);
    } else {
      return hn::PromoteTo(D(), lanes.Load(from));
    }
  }

  // Joins kCount vectors that lie `step` apart, as a tree.
  template <int kCount, class Lanes>
  static HWY_INLINE V ReadJoined(Lanes lanes, const In* from, int64_t step) {
    if constexpr (kCount == 1) {
      return Read(lanes, from);
    } else {
      return Fold::Join(ReadJoined<kCount / 2>(lanes, from, step),
                        ReadJoined<kCount / 2>(lanes, from + kCount / 2 * step, step));
    }
  }

  static HWY_INLINE V ReadFirst(int64_t count, const In* from) {
    const FirstLanes<D> lanes{static_cast<size_t>(count)};
    return lanes.Pad(Read(lanes, from), Start());
  }

  // Aligned loads are a quarter faster. They only rotate the ring of lanes that `totals` forms, and halving
  // that ring pairs the same lanes however it is rotated, so the result does not depend on the address.
  static HWY_NOINLINE V JoinLongRun(const In* from, int64_t length) {
    const int64_t head = kWidth - reinterpret_cast<uintptr_t>(from) / sizeof(In) % kWidth;
    V totals[kTotals];
    Unrolled<kTotals>([&](int index) { totals[index] = Start(); });
    totals[kTotals - 1] = Fold::Join(Start(), Rotate(ReadFirst(head, from), head));
    const In* const end = from + length;
    for (from += head; end - from >= kTotals * kWidth; from += kTotals * kWidth) {
      Unrolled<kTotals>([&](int index) {
        totals[index] = Fold::Join(totals[index], Read(AllLanes<D>(), from + index * kWidth));
      });
    }
    Unrolled<kTotals>([&](int index) {
      const int64_t left = end - from - index * kWidth;
      if (left <= 0) return;
      const In* at = from + index * kWidth;
      totals[index] =
          Fold::Join(totals[index], left >= kWidth ? Read(AllLanes<D>(), at) : ReadFirst(left, at));
    });
    const auto quarter = [&](int index) { return Fold::Join(totals[index], totals[index + 4]); };
    return Rotate(Fold::Join(Fold::Join(quarter(0), quarter(2)), Fold::Join(quarter(1), quarter(3))),
                  kWidth - head);
  }

  // Joins a run of elements down to one vector.
  static HWY_INLINE V JoinRun(const In* from, int64_t length) {
    if (length > kShortRun) return JoinLongRun(from, length);
    V total = Start();
    ForEachVector<D>(length, [&](int64_t index, auto lanes) {
      PrefetchAhead(from + index, kLookAhead);
      total = Fold::Join(total, lanes.Pad(Read(lanes, from + index), Start()));
    });
    return total;
  }

  // With kCount = kWidth, lane i of the result joins all lanes of vector(i): three instructions a vector.
  template <int kCount, class Vectors>
  static HWY_INLINE V JoinLanes(const Vectors& vector, int first = 0) {
    if constexpr (kCount == 1) {
      return vector(first);
    } else {
      const V low = JoinLanes<kCount / 2>(vector, first),
              high = JoinLanes<kCount / 2>(vector, first + kCount / 2);
      return Fold::Join(hn::ConcatEven(D(), high, low), hn::ConcatOdd(D(), high, low));
    }
  }

  // Takes whole vectors of runs, pairing their elements as JoinLanes does. Gives the first run that is left.
  template <int kLength>
  static HWY_INLINE int64_t JoinTinyRuns(const In* x, Out* y, int64_t begin, int64_t end) {
    if constexpr (std::is_same_v<In, Out>) {
      for (; begin + kWidth <= end; begin += kWidth) {
        V a, b, c = Start(), d = Start();
        if (kLength == 2) hn::LoadInterleaved2(D(), x + 2 * begin, a, b);
        if (kLength == 3) hn::LoadInterleaved3(D(), x + 3 * begin, a, b, c);
        if (kLength == 4) hn::LoadInterleaved4(D(), x + 4 * begin, a, b, c, d);
        hn::StoreU(Fold::Join(Fold::Join(a, b), Fold::Join(c, d)), D(), y + begin);
      }
    }
    return begin;
  }

  // The same for any short length. The runs advance in step.
  static HWY_NOINLINE HWY_FLATTEN int64_t JoinShortRuns(int64_t length, const In* x, Out* y, int64_t begin,
                                                        int64_t end) {
    for (; begin + kWidth <= end; begin += kWidth) {
      V totals[kWidth];
      Unrolled<kWidth>([&](int run) { totals[run] = Start(); });
      const In* ahead = x + begin * length;
      ForEachVector<D>(length, [&](int64_t index, auto lanes) {
        const In* from = x + begin * length + index;
        Unrolled<kWidth>([&](int run) {
          PrefetchAhead(ahead, kLookAhead);
          totals[run] = Fold::Join(totals[run], lanes.Pad(Read(lanes, from), Start()));
          from += length, ahead += lanes.count;
        });
      });
      hn::StoreU(JoinLanes<kWidth>([&](int run) { return totals[run]; }), D(), y + begin);
    }
    return begin;
  }

  // The reduced axis is the innermost.
  static HWY_FLATTEN void JoinRuns(const ReductionPass& pass, const In* x, Out* y, int64_t begin,
                                   int64_t end) {
    if (pass.length == 2) begin = JoinTinyRuns<2>(x, y, begin, end);
    if (pass.length == 3) begin = JoinTinyRuns<3>(x, y, begin, end);
    if (pass.length == 4) begin = JoinTinyRuns<4>(x, y, begin, end);
    if (pass.length <= kShortRun) begin = JoinShortRuns(pass.length, x, y, begin, end);
    Cursor cursor(pass, x, begin);
    V totals[kWidth];
    std::fill_n(totals, kWidth, Start());
    for (int64_t index = begin; index < end; index += kWidth) {
      const int64_t count = std::min(kWidth, end - index);
      for (int64_t run = 0; run < count; ++run, cursor.Advance())
        totals[run] = JoinRun(cursor.data, cursor.length());
      StoreFirst(JoinLanes<kWidth>([&](int run) { return totals[run]; }), D(), y + index, count);
    }
  }

  // Several rows of the inner axis share a vector.
  static HWY_FLATTEN void JoinShortRows(const ReductionPass& pass, const In* x, Out* y, int64_t begin,
                                        int64_t end) {
    Cursor cursor(pass, x, begin);
    const int64_t inner = pass.inner, step = std::min(kWidth / inner, pass.length) * inner;
    for (int64_t index = begin; index < end; ++index, cursor.Advance()) {
      const In* from = cursor.data;
      int64_t left = cursor.length() * inner;
      V rows = Start();
      for (; left > step; left -= step, from += step)
        rows = Fold::Join(rows, Read(FirstLanes<D>{size_t(step)}, from));
      V total = rows = Fold::Join(rows, ReadFirst(left, from));
      for (int64_t lane = inner; lane < step; lane += inner)
        total = Fold::Join(total, rows = Rotate(rows, inner));
      StoreFirst(total, D(), y + index * inner, inner);
    }
  }

  // Vectors run along the inner axis, of which this takes `width` columns.
  static HWY_FLATTEN void JoinRows(const ReductionPass& pass, const In* x, Out* y, int64_t width,
                                   int64_t begin, int64_t end) {
    Cursor cursor(pass, x, begin);
    const int64_t step = pass.inner;
    V totals[kTileVectors];
    for (int64_t index = begin; index < end; ++index, cursor.Advance()) {
      const In* from = cursor.data;
      int64_t rows = cursor.length();
      for (; rows >= kRowsAtOnce; rows -= kRowsAtOnce, from += kRowsAtOnce * step) {
        ForEachVector<D>(width, [&](int64_t column, auto lanes) {
          if (width >= kWidth)
            Unrolled<kRowsAtOnce>([&](int row) { PrefetchAhead(from + row * step + column); });
          const V joined = ReadJoined<kRowsAtOnce>(lanes, from + column, step);
          V& total = totals[static_cast<size_t>(column) / kWidth];
          total = from == cursor.data ? joined : Fold::Join(total, joined);
        });
      }
      ForEachVector<D>(width, [&](int64_t column, auto lanes) {
        V total = from == cursor.data ? Start() : totals[static_cast<size_t>(column) / kWidth];
        for (int64_t row = 0; row < rows; ++row)
          total = Fold::Join(total, Read(lanes, from + row * step + column));
        lanes.Store(total, y + index * step + column);
      });
    }
  }
};

template <class Fold, class In, class Out>
void RunPlan(Context& context, ReductionPlan plan, const In* x, Out* y) {
  using Pass = Reducer<Fold, In, Out>;
  const ReductionPass pass = plan.Next(Pass::ChooseChunk);
  if (plan.done()) return Pass::Run(context, pass, x, y);
  const Scratch<Out> partial(context, plan.size());
  Pass::Run(context, pass, x, partial.data());
  RunPlan<Fold, Out>(context, plan, partial.data(), y);
}

template <class Fold, class In, class Out>
void FoldAxes(const Reduce& op, Context& context, Out* y) {
  if (op.x.size() == 0) return void(std::fill_n(y, op.y.size(), Fold::template kStart<Out>));
  RunPlan<Fold>(context, {op.S, ReducedAxes(op.axes, op.S.size())}, op.x.as<const In>(), y);
}

template <class T>
void Mean(const Reduce& op, Context& context) {
  using Total = std::conditional_t<std::is_integral_v<T>, int64_t, T>;
  constexpr bool kWidens = !std::is_same_v<T, Total>;
  if (op.x.size() == op.y.size()) return FoldAxes<Sum, T>(op, context, op.y.as<T>());
  const Scratch<Total> wide(context, kWidens ? op.y.size() : 0);
  Total* totals = kWidens ? wide.data() : op.y.as<Total>();
  FoldAxes<Sum, T>(op, context, totals);
  const Total count = op.x.size() / op.y.size();
  ParallelRanges(context, op.y.size(), kTaskElements,
                 [totals, count, y = op.y.as<T>()](int64_t begin, int64_t end) {
                   std::transform(totals + begin, totals + end, y + begin,
                                  [count](Total total) { return total / count; });
                 });
}

template <class T>
void RunTyped(const Reduce& op, Context& context) {
  switch (op.reduction) {
    case Reduce::Reduction::kSum:
      return FoldAxes<Sum, T>(op, context, op.y.as<T>());
    case Reduce::Reduction::kMean:
      return Mean<T>(op, context);
    case Reduce::Reduction::kMax:
      return FoldAxes<Extreme<true>, T>(op, context, op.y.as<T>());
    case Reduce::Reduction::kMin:
      return FoldAxes<Extreme<false>, T>(op, context, op.y.as<T>());
  }
}

template <class Fold>
void ExtremeGrad(const ReduceGrad& op, Context& context, AxisSet reduced) {
  const float *x = op.x.as<float>(), *dy = op.dy.as<float>();
  float* dx = op.dx.as<float>();
  const Strides strides = BroadcastStrides(op.S, reduced);
  const Scratch<float> extremes(context, op.dy.size());
  RunPlan<Fold>(context, {op.S, reduced}, x, extremes.data());
  const auto give = [=](int64_t index, auto lanes, FloatVector extreme, FloatVector share) {
    PrefetchAhead(x + index, 4096);
    PrefetchAhead(dx + index, 4096);
    lanes.Store(hn::IfThenElseZero(hn::Eq(lanes.Load(x + index), extreme), share), dx + index);
  };
  if (op.ties == ReduceGrad::Ties::kAll)
    return ForEachBroadcast(context, x, strides, give, extremes.data(), dy);

  // dx holds a 1 for each tie until they are counted.
  const auto mark = [=](int64_t index, auto lanes, FloatVector extreme) {
    give(index, lanes, extreme, Splat(1));
  };
  ForEachBroadcast(context, x, strides, mark, extremes.data());
  const Scratch<float> shares(context, op.dy.size());
  RunPlan<Sum>(context, {op.S, reduced}, dx, shares.data());
  std::transform(dy, dy + op.dy.size(), shares.data(), shares.data(), std::divides<>());
  ForEachBroadcast(context, x, strides, give, extremes.data(), shares.data());
}

}  // namespace

void Run(const Reduce& op, Context& context) {
  if (op.y.size() == 0) return;
  if (op.x.type == DataType::kInt32) return RunTyped<int32_t>(op, context);
  if (op.x.type == DataType::kInt64) return RunTyped<int64_t>(op, context);
  RunTyped<float>(op, context);
}

void Run(const ReduceGrad& op, Context& context) {
  if (op.dx.size() == 0) return;
  const AxisSet reduced = ReducedAxes(op.axes, op.S.size());
  if (op.reduction == ReduceGrad::Reduction::kMax) return ExtremeGrad<Extreme<true>>(op, context, reduced);
  if (op.reduction == ReduceGrad::Reduction::kMin) return ExtremeGrad<Extreme<false>>(op, context, reduced);
  float* dx = op.dx.as<float>();
  const auto spread = [&](auto share_of) {
    const auto give = [=](int64_t index, auto lanes, FloatVector dy) {
      lanes.Store(share_of(dy), dx + index);
    };
    ForEachBroadcast(context, dx, BroadcastStrides(op.S, reduced), give, op.dy.as<float>());
  };
  if (op.reduction == ReduceGrad::Reduction::kSum) return spread([](FloatVector dy) { return dy; });
  const float count = op.x.size() / op.dy.size();
  spread([count](FloatVector dy) { return hn::Div(dy, Splat(count)); });
}

}  // namespace ortops::tensor::ORTOPS_ISA

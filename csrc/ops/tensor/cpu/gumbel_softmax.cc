// GumbelSoftmax and its gradient.
#include <cmath>
#include <utility>

#include "cpu/vector_math.h"
#include "ops/tensor/cpu/softmax_slices.h"

namespace ortops::tensor::ORTOPS_ISA {
namespace {

constexpr auto kAdd = [](FloatVector a, FloatVector b) { return hn::Add(a, b); };

// DrawUniform for the elements from `index` on. Scramble's last step does not reach the bits that are used.
HWY_INLINE FloatVector DrawUniforms(uint64_t first_counter, uint64_t index) {
  const hn::Repartition<uint64_t, Floats> words;
  const auto scramble = [&](uint64_t first) {
    auto counter = hn::Mul(hn::Iota(words, first), hn::Set(words, kCounterStep));
    counter = hn::Add(counter, hn::Set(words, first_counter + index * kCounterStep));
    counter = hn::Mul(hn::Xor(counter, hn::ShiftRight<30>(counter)), hn::Set(words, kFirstMultiplier));
    counter = hn::Mul(hn::Xor(counter, hn::ShiftRight<27>(counter)), hn::Set(words, kSecondMultiplier));
    return hn::BitCast(Ints(), hn::ShiftRight<40>(counter));
  };
  const IntVector bits = hn::ConcatEven(Ints(), scramble(kLanes / 2), scramble(0));
  return hn::Mul(hn::ConvertTo(Floats(), hn::Or(bits, hn::Set(Ints(), 1))), Splat(0x1p-24f));
}

struct Sampler {
  Sampler(const GumbelSoftmax& op, Context& context)
      : context(context),
        x(op.x.as<float>()),
        uniform(op.uniform.as<float>()),
        y(op.y.as<float>()),
        soft(op.soft.as<float>()),
        first_counter(uniform ? 0 : FirstCounter(op.seed, context.run_index())),
        exponent_scale(ExponentScale(op.temperature)),
        hard(op.hard) {}

  Context& context;
  const float *x, *uniform;
  float *y, *soft;
  uint64_t first_counter;
  float exponent_scale;
  bool hard;

  // The noisy logits are kept where the soft sample will be.
  float* work() const { return soft ? soft : y; }

  template <class Block>
  HWY_FLATTEN void Sample(const Block block) const {
    const Sampler self = *this;  // A local copy stays in registers across stores.
    PerGroup tops, winners;
    self.WriteNoisyLogits(block);
    const auto larger = [](FloatVector a, FloatVector b) { return hn::Max(a, b); };
    block.Fold(tops, Splat(-INFINITY), larger,
               [&](Place place, auto lanes) { return lanes.Load(self.work() + place.offset); });
    if (hard) self.FindWinners(block, tops, winners);
    if (soft || !hard) self.Normalise(block, tops);
    if (hard) {
      self.WriteOneHot(block, winners);
    } else if (soft) {
      block.ForEachElement(
          [&](int64_t offset, auto lanes) { lanes.Store(lanes.Load(self.soft + offset), self.y + offset); });
    }
  }

  // x - log(-log(u)), less a constant that softmax ignores.
  template <class Block>
  void WriteNoisyLogits(const Block& block) const {
    // In one loop the steps would form a chain too long for the processor to overlap with the next.
    float* const noise = work();
    const auto step = [&](const auto& value_at) {
      block.ForEachElement(
          [&](int64_t offset, auto lanes) { lanes.Store(value_at(offset, lanes), noise + offset); });
    };
    if (uniform) {
      step([&](int64_t offset, auto lanes) {
        return AtMost(AtLeast(lanes.Load(uniform + offset), Splat(kLeastUniform)), Splat(kGreatestUniform));
      });
    } else {
      step([&](int64_t offset, auto) { return DrawUniforms(first_counter, offset); });
    }
    step([&](int64_t offset, auto lanes) { return hn::Neg(Log2(lanes.Load(noise + offset))); });
    step([&](int64_t offset, auto lanes) {
      return hn::NegMulAdd(Log2(lanes.Load(noise + offset)), Splat(kLn2), lanes.Load(x + offset));
    });
    if (!uniform) return;
    // Log2 does not keep a NaN.
    step([&](int64_t offset, auto lanes) {
      const FloatVector u = lanes.Load(uniform + offset);
      return hn::IfThenElse(hn::IsNaN(u), u, lanes.Load(noise + offset));
    });
  }

  // The first class at the top, as an integer's bits; -1 where the soft sample is NaN.
  template <class Block>
  void FindWinners(const Block& block, PerGroup& tops, PerGroup& winners) const {
    const IntVector none = hn::Set(Ints(), INT32_MAX);
    const auto earlier = [](FloatVector a, FloatVector b) {
      return hn::BitCast(Floats(), hn::Min(hn::BitCast(Ints(), a), hn::BitCast(Ints(), b)));
    };
    block.Fold(winners, hn::BitCast(Floats(), none), earlier, [&](Place place, auto lanes) {
      const FloatVector gap = hn::Sub(lanes.Load(work() + place.offset), tops[place.group]);
      const IntVector candidates =
          hn::IfThenElse(hn::RebindMask(Ints(), hn::Eq(gap, Splat(0))), place.classes, none);
      return hn::Or(hn::BitCast(Floats(), candidates), hn::VecFromMask(Floats(), hn::IsNaN(gap)));
    });
  }

  template <class Block>
  void WriteOneHot(const Block& block, PerGroup& winners) const {
    block.ForEach([&](Place place, auto lanes) {
      const IntVector winner = hn::BitCast(Ints(), winners[place.group]);
      const FloatVector hot =
          hn::IfThenElseZero(hn::RebindMask(Floats(), hn::Eq(place.classes, winner)), Splat(1));
      lanes.Store(hn::IfNegativeThenElse(winners[place.group], Splat(NAN), hot), y + place.offset);
    });
  }

  template <class Block>
  void Normalise(const Block& block, PerGroup& tops) const {
    // The weights go elsewhere, because a load stalls behind a partial store that it overlaps.
    constexpr int64_t kStackSize = 4096;
    HWY_ALIGN float on_stack[kStackSize];
    const Scratch<float> on_heap(context, block.size() > kStackSize ? block.size() : 0);
    float* const weights = on_heap.data() ? on_heap.data() : on_stack;
    float* next = weights;
    PerGroup sums;
    block.Fold(sums, Splat(0), kAdd, [&](Place place, auto lanes) {
      const FloatVector gap = hn::Sub(lanes.Load(work() + place.offset), tops[place.group]);
      const FloatVector weight = Exp2(hn::Mul(gap, Splat(exponent_scale)));
      lanes.Store(weight, std::exchange(next, next + lanes.count));
      return weight;
    });
    for (int64_t group = 0; group < block.groups(); ++group) sums[group] = hn::Div(Splat(1), sums[group]);
    next = weights;
    block.ForEach([&](Place place, auto lanes) {
      const FloatVector weight = lanes.Load(std::exchange(next, next + lanes.count));
      lanes.Store(hn::Mul(weight, sums[place.group]), work() + place.offset);
    });
  }
};

struct Backward {
  const float *dy, *soft;
  float* dx;
  float scale;
  bool long_rows, outgrows_cache;

  HWY_FLATTEN void operator()(const PackedBlock block) const {
    const Backward self = *this;  // A local copy stays in registers across stores.
    if (!long_rows)
      return outgrows_cache ? self.Run<true>(block, block.size() * sizeof(float)) : self.Run(block);
    for (int64_t row = 0; row < block.count; ++row)
      self.Run(LongRow{dy, block.start + row * block.length, block.length});
  }

  // With few classes memory can follow every row at once, so each column is finished in one visit.
  HWY_FLATTEN void operator()(const ColumnBlock block) const {
    const Backward self = *this;
    if (block.classes > 8) return self.Run(block);
    if (outgrows_cache) return block.ForEachColumnVector([&](auto column) { self.Run<true>(column, 1024); });
    block.ForEachColumnVector([&](auto column) { self.Run(column); });
  }

  // With kPrefetch, the second pass asks for the inputs that lie `ahead` bytes on.
  template <bool kPrefetch = false, class Block>
  void Run(const Block& block, uintptr_t ahead = 0) const {
    PerGroup means;
    block.Fold(means, Splat(0), kAdd, [&](Place place, auto lanes) {
      if (kPrefetch) PrefetchAhead(dx + place.offset);
      return hn::Mul(lanes.Load(dy + place.offset), lanes.Load(soft + place.offset));
    });
    block.ForEach([&](Place place, auto lanes) {
      if (kPrefetch) PrefetchAhead(dy + place.offset, ahead), PrefetchAhead(soft + place.offset, ahead);
      const FloatVector centred = hn::Sub(lanes.Load(dy + place.offset), means[place.group]);
      lanes.Store(hn::Mul(hn::Mul(lanes.Load(soft + place.offset), centred), Splat(scale)),
                  dx + place.offset);
    });
  }
};

}  // namespace

void Run(const GumbelSoftmax& op, Context& context) {
  if (op.x.size() == 0) return;
  const Sampler sampler(op, context);
  ForEachBlock(context, {op.S, op.axis}, [&](const auto& block) { sampler.Sample(block); });
}

void Run(const GumbelSoftmaxGrad& op, Context& context) {
  if (op.dy.size() == 0) return;
  const ClassLayout layout(op.S, op.axis);
  const bool long_rows = layout.inner == 1 && layout.classes >= 256, outgrows_cache = op.dy.size() > 1 << 20;
  ForEachBlock(context, layout,
               Backward{op.dy.as<float>(), op.soft.as<float>(), op.dx.as<float>(), Reciprocal(op.temperature),
                        long_rows, outgrows_cache});
}

}  // namespace ortops::tensor::ORTOPS_ISA

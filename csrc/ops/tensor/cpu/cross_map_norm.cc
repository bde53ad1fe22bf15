// CrossMapNorm and its gradient. Each window is summed afresh: a running sum would drift and spread
// infinities.
#include <cfloat>
#include <cmath>

#include "cpu/parallel.h"
#include "cpu/vector_math.h"
#include "generated/tensor.h"

namespace ortops::tensor::ORTOPS_ISA {
namespace {

constexpr int64_t kTaskElements = 1 << 15;
constexpr int kBand = 4;

// `width` positions of some channels of one image. `start` is the offset of the first position in channel 0.
struct Tile {
  int64_t start, width, first_channel, end_channel;
  bool has_whole_channels;
};

// Cuts x into tiles of at most `widest` positions and `channels` channels, and calls task(tile, images): the
// same tile is to be done in that many consecutive images.
template <class Op, class Task>
void ForEachTile(const Op& op, Context& context, int64_t widest, int64_t channels, const Task& task) {
  const int64_t plane = op.S.Product(), width = EvenWidth(plane, widest);
  const int64_t strips = CeilDiv(plane, width), bands = CeilDiv(op.C, channels);
  const int64_t images = CeilDiv(kTaskElements, op.C * plane);
  ParallelFor(context, CeilDiv(op.N, images) * strips * bands, [&](int64_t index) {
    const int64_t channel = index % bands * channels, position = index / bands % strips * width;
    const int64_t image = index / bands / strips * images;
    const Tile tile{image * op.C * plane + position, std::min(width, plane - position), channel,
                    std::min(channel + channels, op.C), strips == 1};
    task(tile, std::min(images, op.N - image));
  });
}

// The channels from `before` under each channel to `after` over it, in a tensor whose channels are `step`
// apart. With kSquares they sum squares.
template <bool kSquares>
struct Windows {
  const float* data;
  int64_t step, channels, before, after;

  // Calls body(channel, position, lanes, sums) for each vector of the tile. In a tile that has whole channels
  // `position` may run on into the next ones, so that small planes fill vectors.
  template <class Body>
  HWY_INLINE void ForEachSum(const Tile& tile, const Body& body) const {
    for (int64_t channel = tile.first_channel, rows; channel < tile.end_channel; channel += rows) {
      const int64_t below = std::min(before, channel), above = std::min(after, channels - 1 - channel);
      const int64_t size = below + 1 + above;
      rows = below == before && above == after ? std::min(tile.end_channel, channels - after) - channel : 1;
      if (rows >= kBand && tile.width >= 8 * kLanes) {
        rows = kBand;
        size == 5 ? SumRows<kBand>(channel, below, std::integral_constant<int64_t, 5>(), tile.width, body)
                  : SumRows<kBand>(channel, below, size, tile.width, body);
      } else {
        if (!tile.has_whole_channels) rows = 1;
        SumRows<1>(channel, below, size, rows * tile.width, body);
      }
    }
  }

 private:
  // Several channels at once share their loads, and keep more of memory's streams busy.
  template <int kRows, class Size, class Body>
  HWY_INLINE void SumRows(int64_t channel, int64_t below, Size size, int64_t length, const Body& body) const {
    const float* lowest = data + (channel - below) * step;
    ForEachVector(length, [&](int64_t position, auto lanes) {
      FloatVector sums[kRows];
      Unrolled<kRows>([&](int row) {
        sums[row] = Splat(0);
        if (kSquares) PrefetchAhead(lowest + (size - 1 + row) * step + position);
      });
      for (int64_t tap = 0; tap < size; ++tap) {
        Unrolled<kRows>([&](int row) {
          const FloatVector value = lanes.Load(lowest + (tap + row) * step + position);
          sums[row] = kSquares ? hn::MulAdd(value, value, sums[row]) : hn::Add(value, sums[row]);
        });
      }
      Unrolled<kRows>([&](int row) { body(channel + row, position, lanes, sums[row]); });
    });
  }
};

// d^-beta, for finite, positive, normal d.
struct AnyPower {
  float beta;
  HWY_INLINE FloatVector operator()(FloatVector d) const {
    return Exp2(AtMost(hn::Mul(Log2(d), Splat(-beta)), Splat(128)));
  }
};

// Two reciprocal square roots estimate d^-1/4. A series in the estimate's error corrects its cube.
struct ThreeQuartersPower {
  HWY_INLINE FloatVector operator()(FloatVector d) const {
    const FloatVector half = hn::ApproximateReciprocalSqrt(d);
    const FloatVector quarter = hn::Mul(half, hn::ApproximateReciprocalSqrt(half));
    const FloatVector cube = hn::Mul(hn::Mul(quarter, quarter), quarter);
    const FloatVector error = hn::NegMulAdd(hn::Mul(d, quarter), cube, Splat(1));
    return hn::Mul(cube, Polynomial(error, 21.0f / 32, 0.75f, 1.0f));
  }
};

// The same for d^-1/2, from one estimate.
struct HalfPower {
  HWY_INLINE FloatVector operator()(FloatVector d) const {
    const FloatVector half = hn::ApproximateReciprocalSqrt(d);
    const FloatVector error = hn::NegMulAdd(hn::Mul(d, half), half, Splat(1));
    return hn::Mul(half, Polynomial(error, 0.375f, 0.5f, 1.0f));
  }
};

// For divisors that are zero, negative, infinite or NaN. The other lanes keep the fast result.
[[gnu::cold]] HWY_NOINLINE FloatVector MendPower(FloatVector power, FloatVector d, float beta) {
  float divisors[kLanes], powers[kLanes];
  hn::StoreU(d, Floats(), divisors);
  hn::StoreU(power, Floats(), powers);
  for (int lane = 0; lane < kLanes; ++lane) {
    const bool ordinary = divisors[lane] >= FLT_MIN && divisors[lane] <= FLT_MAX;
    if (!ordinary) powers[lane] = std::pow(divisors[lane], -beta);
  }
  return hn::LoadU(Floats(), powers);
}

template <class Power>
struct Normaliser {
  int64_t channels, plane, before, after;
  float alpha, beta, k;
  Power power;

  // Calls body(channel, position, lanes, d, d^-beta) for each vector of the tile.
  template <class Body>
  HWY_INLINE void ForEachDivisor(const Tile& tile, const float* x, const Body& body) const {
    const auto divide = [&](int64_t channel, int64_t position, auto lanes, FloatVector squares) {
      const FloatVector d = lanes.Pad(hn::MulAdd(squares, Splat(alpha), Splat(k)), Splat(1));
      const bool ordinary =
          hn::AllTrue(Floats(), hn::And(hn::Ge(d, Splat(FLT_MIN)), hn::Le(d, Splat(FLT_MAX))));
      body(channel, position, lanes, d, HWY_LIKELY(ordinary) ? power(d) : MendPower(power(d), d, beta));
    };
    Windows<true>{x + tile.start, plane, channels, before, after}.ForEachSum(tile, divide);
  }
};

template <class Op, class Body>
void WithNormaliser(const Op& op, const Body& body) {
  const auto use = [&](auto power) {
    body(Normaliser<decltype(power)>{op.C, op.S.Product(), op.before, op.size - 1 - op.before, op.alpha,
                                     op.beta, op.k, power});
  };
  if (op.beta == 0.5f) return use(HalfPower{});
  op.beta == 0.75f ? use(ThreeQuartersPower{}) : use(AnyPower{op.beta});
}

template <class Power>
HWY_FLATTEN void Forward(const Normaliser<Power> n, const Tile tile, const float* x, float* y) {
  n.ForEachDivisor(tile, x, [&](int64_t channel, int64_t position, auto lanes, FloatVector, auto power) {
    const int64_t offset = tile.start + channel * n.plane + position;
    PrefetchAhead(y + offset);
    lanes.Store(hn::Mul(lanes.Load(x + offset), power), y + offset);
  });
}

// The tile has every channel. `terms` takes dy * y / d for each of its elements.
template <class Power>
HWY_FLATTEN void Backward(const Normaliser<Power> n, const Tile tile, const float* x, const float* dy,
                          float* terms, float* dx) {
  n.ForEachDivisor(tile, x, [&](int64_t channel, int64_t position, auto lanes, FloatVector d, auto power) {
    const int64_t offset = tile.start + channel * n.plane + position;
    PrefetchAhead(dy + offset);
    PrefetchAhead(dx + offset);
    const FloatVector direct = hn::Mul(lanes.Load(dy + offset), power);
    const FloatVector term = hn::Div(hn::Mul(direct, lanes.Load(x + offset)), d);
    lanes.Store(direct, dx + offset);
    lanes.Store(term, terms + channel * tile.width + position);
  });
  const FloatVector weight = Splat(2 * n.alpha * n.beta);
  const Windows<false> mirrored{terms, tile.width, n.channels, n.after, n.before};
  mirrored.ForEachSum(tile, [&](int64_t channel, int64_t position, auto lanes, FloatVector sum) {
    const int64_t offset = tile.start + channel * n.plane + position;
    const FloatVector slope = hn::Mul(weight, lanes.Load(x + offset));
    lanes.Store(hn::NegMulAdd(slope, sum, lanes.Load(dx + offset)), dx + offset);
  });
}

}  // namespace

void Run(const CrossMapNorm& op, Context& context) {
  if (op.x.size() == 0) return;
  constexpr int64_t kWidest = 4096;  // Keeps a window's rows in cache.
  const int64_t plane = op.S.Product();
  const int64_t channels = plane > kWidest ? 64 : CeilDiv(kTaskElements, 4 * kBand * plane) * 4 * kBand;
  WithNormaliser(op, [&](const auto& normaliser) {
    ForEachTile(op, context, kWidest, channels, [&](Tile tile, int64_t images) {
      for (; images > 0; --images, tile.start += op.C * plane) {
        Forward(normaliser, tile, op.x.as<float>(), op.y.as<float>());
      }
    });
  });
}

void Run(const CrossMapNormGrad& op, Context& context) {
  if (op.x.size() == 0) return;
  const int64_t widest = std::max<int64_t>(kTaskElements / op.C, 256);
  WithNormaliser(op, [&](const auto& normaliser) {
    ForEachTile(op, context, widest, op.C, [&](Tile tile, int64_t images) {
      const Scratch<float> terms(context, op.C * tile.width);
      for (; images > 0; --images, tile.start += op.C * normaliser.plane) {
        Backward(normaliser, tile, op.x.as<float>(), op.dy.as<float>(), terms.data(), op.dx.as<float>());
      }
    });
  });
}

}  // namespace ortops::tensor::ORTOPS_ISA

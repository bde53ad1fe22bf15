// CrossMapNorm and its gradient. Each window is summed afresh: a running sum would drift and spread
// infinities.
#include <cfloat>
#include <cmath>

#include "cpu/parallel.h"
#include "cpu/vector_math.h"
#include "generated/tensor.h"

namespace ortops::ORTOPS_ISA {
namespace {

constexpr int64_t kTaskElements = 1 << 15;

// Some positions of some channels of one image. Offsets count from the image's start.
struct Tile {
  int64_t image_start, first_channel, end_channel, first_position, width;
};

// Cuts x into tiles of at most `widest` positions and `channels` channels, and calls task(tile, images): the
// same tile is to be done in that many consecutive images.
template <class Op, class Task>
void ForEachTile(const Op& op, Context& context, int64_t widest, int64_t channels, const Task& task) {
  const int64_t plane = op.S.Product();
  const int64_t width = EvenWidth(plane, widest);
  const int64_t strips = CeilDiv(plane, width), bands = CeilDiv(op.C, channels);
  const int64_t images = CeilDiv(kTaskElements, op.C * plane);
  ParallelFor(context, CeilDiv(op.N, images) * strips * bands, [&](int64_t index) {
    const int64_t channel = index % bands * channels, position = index / bands % strips * width;
    const int64_t image = index / bands / strips * images;
    task(Tile{image * op.C * plane, channel, std::min(channel + channels, op.C), position,
              std::min(width, plane - position)},
         std::min(images, op.N - image));
  });
}

// Consecutive elements of a tile whose windows all have `count` channels, `below` of them under their own.
struct Span {
  int64_t channel, length, below, count;
};

struct Windows {
  int64_t channels, plane, before, after;

  // Channels whose windows are whole form one span if the tile has all positions, so small planes fill
  // vectors.
  template <class Body>
  HWY_INLINE void ForEachSpan(const Tile& tile, const Body& body) const {
    for (int64_t channel = tile.first_channel, rows; channel < tile.end_channel; channel += rows) {
      const int64_t below = std::min(before, channel), above = std::min(after, channels - 1 - channel);
      const bool merges = tile.width == plane && below == before && above == after;
      rows = merges ? std::min(tile.end_channel, channels - after) - channel : 1;
      body(Span{channel, rows * tile.width, below, below + 1 + above});
    }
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

// For divisors that are zero, negative, infinite or NaN. The other lanes keep the fast result.
HWY_NOINLINE FloatVector MendPower(FloatVector power, FloatVector d, float beta) {
  float divisors[kLanes], powers[kLanes];
  hn::StoreU(d, Floats(), divisors);
  hn::StoreU(power, Floats(), powers);
  for (int lane = 0; lane < kLanes; ++lane) {
    if (!(divisors[lane] >= FLT_MIN && divisors[lane] <= FLT_MAX))
      powers[lane] = std::pow(divisors[lane], -beta);
  }
  return hn::LoadU(Floats(), powers);
}

template <class Power>
struct Normaliser {
  Windows windows;
  float alpha, beta, k;
  Power power;

  // Calls body(offset, lanes, d, d^-beta) for each vector of the span that starts at `x`.
  template <class Body>
  HWY_INLINE void ForEachDivisor(const float* x, const Span& span, const Body& body) const {
    const auto run = [&](auto count) {
      const float* lowest = x - span.below * windows.plane;
      ForEachVector(span.length, [&](int64_t offset, auto lanes) {
        FloatVector squares = Splat(0);
        for (int64_t row = 0; row < count; ++row) {
          const FloatVector value = lanes.Load(lowest + row * windows.plane + offset);
          squares = hn::MulAdd(value, value, squares);
        }
        const FloatVector d = lanes.Pad(hn::MulAdd(squares, Splat(alpha), Splat(k)), Splat(1));
        const bool ordinary =
            hn::AllTrue(Floats(), hn::And(hn::Ge(d, Splat(FLT_MIN)), hn::Le(d, Splat(FLT_MAX))));
        body(offset, lanes, d, HWY_LIKELY(ordinary) ? power(d) : MendPower(power(d), d, beta));
      });
    };
    span.count == 5 ? run(std::integral_constant<int64_t, 5>())
                    : run(span.count);  // The usual size, unrolled.
  }
};

template <class Op, class Body>
void WithNormaliser(const Op& op, const Body& body) {
  const Windows windows{op.C, op.S.Product(), op.before, op.size - 1 - op.before};
  if (op.beta == 0.75f) return body(Normaliser<ThreeQuartersPower>{windows, op.alpha, op.beta, op.k, {}});
  body(Normaliser<AnyPower>{windows, op.alpha, op.beta, op.k, {op.beta}});
}

template <class Power>
HWY_FLATTEN void Forward(const Normaliser<Power> normaliser, const Tile tile, const float* x, float* y) {
  normaliser.windows.ForEachSpan(tile, [&](const Span& span) {
    const int64_t start = span.channel * normaliser.windows.plane + tile.first_position;
    normaliser.ForEachDivisor(
        x + start, span, [&](int64_t offset, auto lanes, FloatVector, FloatVector power) {
          lanes.Store(hn::Mul(lanes.Load(x + start + offset), power), y + start + offset);
        });
  });
}

// The tile has every channel. `terms` takes dy * y / d for each of its elements.
template <class Power>
HWY_FLATTEN void Backward(const Normaliser<Power> normaliser, const Tile tile, const float* x,
                          const float* dy, float* terms, float* dx) {
  const Windows windows = normaliser.windows;
  windows.ForEachSpan(tile, [&](const Span& span) {
    const int64_t start = span.channel * windows.plane + tile.first_position;
    normaliser.ForEachDivisor(x + start, span,
                              [&](int64_t offset, auto lanes, FloatVector d, FloatVector power) {
                                const FloatVector direct = hn::Mul(lanes.Load(dy + start + offset), power);
                                lanes.Store(direct, dx + start + offset);
                                lanes.Store(hn::Div(hn::Mul(direct, lanes.Load(x + start + offset)), d),
                                            terms + span.channel * tile.width + offset);
                              });
  });
  const FloatVector weight = Splat(2 * normaliser.alpha * normaliser.beta);
  const Windows mirrored{windows.channels, windows.plane, windows.after, windows.before};
  mirrored.ForEachSpan(tile, [&](const Span span) {
    const float* lowest = terms + (span.channel - span.below) * tile.width;
    const int64_t start = span.channel * windows.plane + tile.first_position;
    ForEachVector(span.length, [&](int64_t offset, auto lanes) {
      FloatVector sum = Splat(0);
      for (int64_t row = 0; row < span.count; ++row)
        sum = hn::Add(sum, lanes.Load(lowest + row * tile.width + offset));
      const FloatVector slope = hn::Mul(weight, lanes.Load(x + start + offset));
      lanes.Store(hn::NegMulAdd(slope, sum, lanes.Load(dx + start + offset)), dx + start + offset);
    });
  });
}

}  // namespace

void Run(const CrossMapNorm& op, Context& context) {
  if (op.x.size() == 0) return;
  constexpr int64_t kWidest = 4096;  // Keeps a window's rows in cache.
  const int64_t plane = op.S.Product();
  const int64_t channels = plane > kWidest ? 64 : CeilDiv(kTaskElements, plane);
  WithNormaliser(op, [&](const auto& normaliser) {
    ForEachTile(op, context, kWidest, channels, [&](const Tile& tile, int64_t images) {
      for (int64_t start = tile.image_start; images > 0; --images, start += op.C * plane) {
        Forward(normaliser, tile, op.x.as<float>() + start, op.y.as<float>() + start);
      }
    });
  });
}

void Run(const CrossMapNormGrad& op, Context& context) {
  if (op.x.size() == 0) return;
  const int64_t widest = std::max<int64_t>(kTaskElements / op.C, 256);
  WithNormaliser(op, [&](const auto& normaliser) {
    ForEachTile(op, context, widest, op.C, [&](const Tile& tile, int64_t images) {
      const Scratch<float> terms(context, op.C * tile.width);
      for (int64_t start = tile.image_start; images > 0; --images, start += op.C * op.S.Product()) {
        Backward(normaliser, tile, op.x.as<float>() + start, op.dy.as<float>() + start, terms.data(),
                 op.dx.as<float>() + start);
      }
    });
  });
}

}  // namespace ortops::ORTOPS_ISA

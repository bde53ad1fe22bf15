#include "ops/convolution/cpu/winograd_transforms.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

// The algorithm interpolates at 0, at infinity and at pairs of points +p and -p. For two pairs, these have
// less than half the rounding error of the usual 1 and 2. Their products are exact in float32.
constexpr double kPoints[3][3] = {{1}, {0.625, 1.5}, {0.5, 1, 2}};

// The constants of Toom and Cook's method for kPairs pairs of points.
template <int kPairs>
struct Interpolation {
  constexpr Interpolation() {
    for (int left_out = 0; left_out <= kPairs; ++left_out) {
      double* product = products[left_out];
      product[0] = 1;
      for (int pair = 0; pair < kPairs; ++pair) {
        for (int power = kPairs; power >= 0 && pair != left_out; --power) {
          product[power] = (power > 0 ? product[power - 1] : 0) - Point(pair) * Point(pair) * product[power];
        }
      }
    }
    for (int pair = 0; pair < kPairs; ++pair) {
      const double square = Point(pair) * Point(pair);
      double value = 0;
      for (int power = kPairs; power >= 0; --power) value = value * square + products[pair][power];
      shares[pair][0] = 1 / (2 * square * value);
      for (int output = 1; output <= 2 * kPairs; ++output)
        shares[pair][output] = shares[pair][output - 1] * Point(pair);
    }
  }

  static constexpr double Point(int pair) { return kPoints[kPairs - 1][pair]; }

  // The coefficients, by powers of x^2, of the product of x^2 - p^2 over all pairs but one. The last has all.
  double products[kPairs + 1][kPairs + 1] = {};
  // What an element at +p gives to each output.
  double shares[kPairs][2 * kPairs + 1] = {};
};

HWY_INLINE FloatVector AddTimes(FloatVector sum, double factor, FloatVector x) {
  if (factor == 1) return hn::Add(sum, x);
  if (factor == -1) return hn::Sub(sum, x);
  return factor < 0 ? hn::NegMulAdd(Splat(-factor), x, sum) : hn::MulAdd(Splat(factor), x, sum);
}

// One axis of a convolution with stride 1. The elements are those at 0, at +p and -p of each pair, and at
// infinity. Each transform reads through `get(index)` and writes through `put(index, vector)`.
template <int kPairs, int kTaps = 3>
struct Dense {
  static constexpr int kStride = 1, kElements = 2 * kPairs + 2, kInputs = kElements, kWeights = kElements;
  static constexpr int kOutputs = kElements - kTaps + 1;
  static constexpr Interpolation<kPairs> kConstants{};

  template <class Get, class Put>
  HWY_INLINE static void Input(const Get& get, const Put& put) {
    FloatVector x[kInputs];
    Unrolled<kInputs>([&](int index) { x[index] = get(index); });
    const auto combine = [&](int product, int first) {
      const int degree = product == kPairs ? kPairs : kPairs - 1;
      FloatVector sum = x[first + 2 * degree];
      Unrolled<kPairs>([&](int power) {
        if (power < degree) sum = AddTimes(sum, kConstants.products[product][power], x[first + 2 * power]);
      });
      return sum;
    };
    put(0, combine(kPairs, 0));
    Unrolled<kPairs>([&](int pair) { PutPair(pair, combine(pair, 2), combine(pair, 1), put); });
    put(kElements - 1, combine(kPairs, 1));
  }

  // The polynomial whose coefficients are the taps, at each point.
  template <class Get, class Put>
  HWY_INLINE static void Weights(const Get& get, const Put& put) {
    put(0, get(0));
    Unrolled<kPairs>([&](int pair) {
      const double point = kConstants.Point(pair);
      PutPair(pair, kTaps == 3 ? AddTimes(get(0), point * point, get(kTaps - 1)) : get(0), get(1), put);
    });
    put(kElements - 1, get(kTaps - 1));
  }

  template <class Get, class Put>
  HWY_INLINE static void Output(const Get& get, const Put& put) {
    FloatVector even_and_odd[kPairs][2];
    Unrolled<kPairs>([&](int pair) {
      const FloatVector plus = get(2 * pair + 1), minus = get(2 * pair + 2);
      even_and_odd[pair][0] = hn::Add(plus, minus);
      even_and_odd[pair][1] = hn::Sub(plus, minus);
    });
    Unrolled<kOutputs>([&](int output) {
      const auto part = [&](int pair) { return even_and_odd[pair][output % 2]; };
      const double share = kConstants.shares[0][output];
      FloatVector sum = output == kOutputs - 1 ? AddTimes(get(kElements - 1), share, part(0))
                                               : hn::Mul(Splat(share), part(0));
      Unrolled<kPairs - 1>(
          [&](int pair) { sum = AddTimes(sum, kConstants.shares[pair + 1][output], part(pair + 1)); });
      put(output, output == 0 ? AddTimes(sum, 1 / kConstants.products[kPairs][0], get(0)) : sum);
    });
  }

  template <class Put>
  HWY_INLINE static void PutPair(int pair, FloatVector even, FloatVector odd, const Put& put) {
    put(2 * pair + 1, AddTimes(even, kConstants.Point(pair), odd));
    put(2 * pair + 2, AddTimes(even, -kConstants.Point(pair), odd));
  }
};

// One axis of a convolution with stride 2. The outer taps meet the even inputs as a dense convolution with
// two taps. The middle tap meets each odd input once, so those are elements as they are.
template <int kPairs>
struct Strided {
  using Even = Dense<kPairs, 2>;
  static constexpr int kStride = 2, kOutputs = Even::kOutputs, kInputs = 2 * kOutputs + 1,
                       kElements = kInputs;
  static constexpr int kWeights = Even::kElements + 1;

  template <class Get, class Put>
  HWY_INLINE static void Input(const Get& get, const Put& put) {
    Even::Input([&](int index) { return get(2 * index); }, put);
    Unrolled<kOutputs>([&](int index) { put(Even::kElements + index, get(2 * index + 1)); });
  }

  template <class Get, class Put>
  HWY_INLINE static void Weights(const Get& get, const Put& put) {
    Even::Weights([&](int index) { return get(2 * index); }, put);
    put(Even::kElements, get(1));
  }

  template <class Get, class Put>
  HWY_INLINE static void Output(const Get& get, const Put& put) {
    Even::Output(get,
                 [&](int index, FloatVector sum) { put(index, hn::Add(sum, get(Even::kElements + index))); });
  }
};

template <class Axis>
HWY_FLATTEN void TransformInput(const float* const* pixels, int64_t stride, int64_t first, int64_t count,
                                float* to, int64_t element_stride) {
  ForEachVector(count, [&](int64_t at, auto lanes) {
    FloatVector halfway[Axis::kInputs][Axis::kElements];
    HWY_UNROLL(1)
    for (int y = 0; y < Axis::kInputs; ++y) {
      Axis::Input([&](int x) { return lanes.Load(pixels[y * stride + x] + first + at); },
                  [&](int x, FloatVector value) { halfway[y][x] = value; });
    }
    const int64_t row_stride = Axis::kElements * element_stride;
    HWY_UNROLL(1)
    for (int x = 0; x < Axis::kElements; ++x) {
      float* const column = to + x * element_stride + at;
      Axis::Input([&](int y) { return halfway[y][x]; },
                  [&](int y, FloatVector value) { hn::Store(value, Floats(), column + y * row_stride); });
    }
  });
}

template <class Axis>
HWY_FLATTEN void TransformWeights(const float* taps, int64_t tap_stride, int row, int64_t count, float* to,
                                  int64_t element_stride) {
  // The transform is linear, so it shows what it makes of each tap.
  FloatVector factors[3][Axis::kWeights];
  Unrolled<3>([&](int tap) {
    Axis::Weights([&](int index) { return Splat(index == tap); },
                  [&](int index, FloatVector value) { factors[tap][index] = value; });
  });
  const FloatVector top = factors[0][row], middle = factors[1][row], bottom = factors[2][row];
  const auto transform = [&](int64_t first, auto vectors) {
    FloatVector halfway[vectors][3];
    Unrolled<3>([&](int x) {
      Unrolled<vectors>([&](int index) {
        const float* from = taps + first + index * kLanes;
        const auto tap = [&](int y) { return hn::Load(Floats(), from + (3 * y + x) * tap_stride); };
        halfway[index][x] = hn::MulAdd(tap(2), bottom, hn::MulAdd(tap(1), middle, hn::Mul(tap(0), top)));
      });
    });
    Unrolled<vectors>([&](int index) {
      float* const column = to + first + index * kLanes;
      Axis::Weights(
          [&](int x) { return halfway[index][x]; },
          [&](int x, FloatVector value) { hn::Store(value, Floats(), column + x * element_stride); });
    });
  };
  // The taps compete for the same cache sets, so each cache line is used up at once.
  int64_t at = 0;
  for (; at + kLineFloats <= count; at += kLineFloats)
    transform(at, std::integral_constant<int, kLineFloats / kLanes>());
  for (; at < count; at += kLanes) transform(at, std::integral_constant<int, 1>());
}

template <class Axis>
HWY_FLATTEN void TransformOutput(const float* sums, int64_t element_stride, int64_t count, float* to,
                                 int64_t row_stride) {
  for (int64_t at = 0; at < count; at += kLanes) {
    FloatVector halfway[Axis::kElements][Axis::kOutputs];
    HWY_UNROLL(1)
    for (int y = 0; y < Axis::kElements; ++y) {
      const float* const row = sums + y * Axis::kElements * element_stride + at;
      Axis::Output([&](int x) { return hn::Load(Floats(), row + x * element_stride); },
                   [&](int x, FloatVector value) { halfway[y][x] = value; });
    }
    HWY_UNROLL(1)
    for (int x = 0; x < Axis::kOutputs; ++x) {
      float* const column = to + x * count + at;
      Axis::Output([&](int y) { return halfway[y][x]; },
                   [&](int y, FloatVector value) { hn::Store(value, Floats(), column + y * row_stride); });
    }
  }
}

template <class Axis>
constexpr Scheme SchemeOf(int64_t most_depth) {
  static_assert(Axis::kInputs <= kMostTileInputs && Axis::kOutputs <= kMostTileOutputs);
  return {Axis::kStride,        Axis::kOutputs,         Axis::kInputs,
          Axis::kElements,      Axis::kWeights - 1,     most_depth,
          TransformInput<Axis>, TransformWeights<Axis>, TransformOutput<Axis>};
}

constexpr Scheme kSchemes[kSchemeCount] = {SchemeOf<Dense<1>>(128), SchemeOf<Dense<2>>(128),
                                           SchemeOf<Dense<3>>(64), SchemeOf<Strided<1>>(128),
                                           SchemeOf<Strided<2>>(128)};

}  // namespace

const Scheme& SchemeAt(int index) { return kSchemes[index]; }

}  // namespace ortops::convolution::ORTOPS_ISA

// CrossMapNorm and its gradient.
//
// A thread takes a band of channels at one position and keeps it in registers, so neighbouring threads read
// neighbours and each element is read little more than once. Windows too wide for that are read from memory.
#include <cfloat>

#include "cuda/elements.h"
#include "generated/tensor.h"

namespace ortops::tensor::cuda {
namespace {

constexpr int kBand = 16;

struct Normaliser {
  int64_t images, channels, plane;
  int before, after;
  float alpha, beta, k;

  template <class Op>
  explicit Normaliser(const Op& op)
      : images(op.N),
        channels(op.C),
        plane(op.S.Product()),
        before(op.before),
        after(op.size - 1 - op.before),
        alpha(op.alpha),
        beta(op.beta),
        k(op.k) {}

  ORTOPS_HD int64_t size() const { return images * channels * plane; }
  __device__ __forceinline__ float DivisorOf(float squares) const { return fmaf(alpha, squares, k); }
  __device__ __forceinline__ float Power(float d) const {
    if (!(d >= FLT_MIN && d <= FLT_MAX)) return RarePower(d, -beta);
    if (beta != 0.75f) {
      const float exponent = -beta * __log2f(d);  // Its error grows with it.
      return fabsf(exponent) < 24 ? exp2f(exponent) : RarePower(d, -beta);
    }
    const float root = rsqrtf(d);
    return root * (root * rsqrtf(root));
  }
  __device__ __forceinline__ float Gradient(float direct, float x, float terms) const {
    return fmaf(-2 * alpha * beta * x, terms, direct);
  }

 private:
  static __device__ __attribute__((noinline)) float RarePower(float d, float exponent) {
    return powf(d, exponent);
  }
};

template <class Index>
struct Band {
  Index start, plane;  // `start` is the offset of its first channel.
  Index below, rest;   // The channels under it, and from its first on.

  __device__ __forceinline__ bool has(int row) const { return row >= -below && row < rest; }

  // values[kHalo] is the band's first channel. Channels that do not exist are zero.
  template <int kHalo, class T>
  __device__ __forceinline__ void Load(const T* tensor, float (&values)[kBand + 2 * kHalo]) const {
#pragma unroll
    for (int row = -kHalo; row < kBand + kHalo; ++row)
      values[row + kHalo] = has(row) ? ToFloat(tensor[start + row * plane]) : 0;
  }

  template <class T>
  __device__ __forceinline__ void Store(T* tensor, int row, float value) const {
    if (row < rest) tensor[start + row * plane] = FromFloat<T>(value);
  }
};

template <class Index>
struct Bands {
  Index count, channels;
  Divisor<Index> plane, per_image;

  explicit Bands(const Normaliser& n)
      : channels(n.channels), plane(n.plane), per_image(CeilDiv<int64_t>(n.channels, kBand)) {
    count = n.images * per_image.value * n.plane;
  }

  __device__ __forceinline__ Band<Index> operator[](Index index) const {
    const Index band = plane.Divide(index), image = per_image.Divide(band);
    const Index channel = (band - image * per_image.value) * kBand;
    return {(image * channels + channel - band) * plane.value + index, plane.value, channel,
            channels - channel};
  }
};

// The sum of middle[-before .. after], or of their squares. Fixed bounds keep the array in registers.
template <int kReach, bool kSquares>
__device__ __forceinline__ float WindowSum(const float* middle, int before, int after) {
  float sum = 0;
#pragma unroll
  for (int row = -kReach; row <= kReach; ++row) {
    if (row >= -before && row <= after) sum = fmaf(middle[row], kSquares ? middle[row] : 1, sum);
  }
  return sum;
}

template <int kReach, class T, class Index>
__global__ void ForwardInBands(Normaliser n, Bands<Index> bands, const T* x, T* y) {
  for (Index index : GridItems(bands.count)) {
    const Band<Index> band = bands[index];
    float values[kBand + 2 * kReach];
    band.template Load<kReach>(x, values);
#pragma unroll
    for (int row = 0; row < kBand; ++row) {
      const float* own = values + row + kReach;
      band.Store(y, row, *own * n.Power(n.DivisorOf(WindowSum<kReach, true>(own, n.before, n.after))));
    }
  }
}

template <int kReach, class T, class Index>
__global__ void BackwardInBands(Normaliser n, Bands<Index> bands, const T* x, const T* dy, T* dx) {
  for (Index index : GridItems(bands.count)) {
    const Band<Index> band = bands[index];
    float values[kBand + 4 * kReach], direct[kBand + 2 * kReach], terms[kBand + 2 * kReach];
    band.template Load<2 * kReach>(x, values);
    band.template Load<kReach>(dy, direct);
#pragma unroll
    for (int row = 0; row < kBand + 2 * kReach; ++row) {
      const float* own = values + row + kReach;
      const float d = n.DivisorOf(WindowSum<kReach, true>(own, n.before, n.after));
      direct[row] *= n.Power(d);
      terms[row] = band.has(row - kReach) ? direct[row] * *own / d : 0;
    }
#pragma unroll
    for (int row = 0; row < kBand; ++row) {
      const float sum = WindowSum<kReach, false>(terms + row + kReach, n.after, n.before);
      band.Store(dx, row, n.Gradient(direct[row + kReach], values[row + 2 * kReach], sum));
    }
  }
}

template <bool kSquares>
__device__ __forceinline__ float WideSum(const Normaliser& n, AnyFloats tensor, int64_t index, int before,
                                         int after) {
  const int64_t channel = index / n.plane % n.channels,
                last = Lesser<int64_t>(after, n.channels - 1 - channel);
  float sum = 0;
  for (int64_t row = -Lesser<int64_t>(before, channel); row <= last; ++row) {
    const float value = tensor[index + row * n.plane];
    sum = fmaf(value, kSquares ? value : 1, sum);
  }
  return sum;
}

// Gives y or, with `dy`, the terms dy * y / d.
__global__ void ForwardWide(Normaliser n, AnyFloats x, AnyFloats dy, AnyFloats out) {
  for (int64_t index : GridItems(n.size())) {
    const float d = n.DivisorOf(WideSum<true>(n, x, index, n.before, n.after)), y = x[index] * n.Power(d);
    out.Set(index, dy.data ? dy[index] * y / d : y);
  }
}

__global__ void BackwardWide(Normaliser n, AnyFloats x, AnyFloats dy, AnyFloats terms, AnyFloats dx) {
  for (int64_t index : GridItems(n.size())) {
    const float direct = dy[index] * n.Power(n.DivisorOf(WideSum<true>(n, x, index, n.before, n.after)));
    dx.Set(index, n.Gradient(direct, x[index], WideSum<false>(n, terms, index, n.after, n.before)));
  }
}

// Calls visit(reach, element, bands) if the bands' kernels can serve.
template <class Visit>
bool WithBands(const Normaliser& n, const Tensor& x, const Visit& visit) {
  const int reach = Greater(n.before, n.after);
  if (reach > 4) return false;
  WithFloat(x, [&](auto element) {
    WithIndex(n.size(), [&](auto index) {
      const Bands<decltype(index)> bands(n);
      reach > 2 ? visit(std::integral_constant<int, 4>(), element, bands)
                : visit(std::integral_constant<int, 2>(), element, bands);
    });
  });
  return true;
}

}  // namespace

void Run(const CrossMapNorm& op, Context& context) {
  if (op.x.size() == 0) return;
  const Normaliser n(op);
  const bool done = WithBands(n, op.x, [&](auto reach, auto element, auto bands) {
    using T = decltype(element);
    Launch(context, ForwardInBands<decltype(reach)::value, T, decltype(bands.count)>,
           {BlocksFor(bands.count)}, n, bands, op.x.as<T>(), op.y.as<T>());
  });
  if (!done)
    Launch(context, ForwardWide, {BlocksFor(n.size())}, n, AnyFloats(op.x), AnyFloats(), AnyFloats(op.y));
}

void Run(const CrossMapNormGrad& op, Context& context) {
  if (op.x.size() == 0) return;
  const Normaliser n(op);
  const bool done = WithBands(n, op.x, [&](auto reach, auto element, auto bands) {
    using T = decltype(element);
    Launch(context, BackwardInBands<decltype(reach)::value, T, decltype(bands.count)>,
           {BlocksFor(bands.count)}, n, bands, op.x.as<T>(), op.dy.as<T>(), op.dx.as<T>());
  });
  if (done) return;
  const Scratch<float> scratch(context, n.size());
  const AnyFloats x(op.x), dy(op.dy), terms(scratch.data());
  Launch(context, ForwardWide, {BlocksFor(n.size())}, n, x, dy, terms);
  Launch(context, BackwardWide, {BlocksFor(n.size())}, n, x, dy, terms, AnyFloats(op.dx));
}

}  // namespace ortops::tensor::cuda

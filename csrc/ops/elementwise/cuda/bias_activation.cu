// BiasActivation. Memory sets its pace, so each thread moves 16 bytes at a time where the channels allow.
#include "cuda/launch.h"
#include "cuda/numbers.h"
#include "cuda/threads.h"
#include "generated/elementwise.h"

namespace ortops::elementwise::cuda {
namespace {

using Kind = BiasActivation::Activation;

struct Steps {
  Kind kind;
  float alpha, beta, scale, shift;
  bool residual_last;
};

__device__ __forceinline__ float Clip(float x, float low, float high) {
  return Lesser(Greater(x, low), high);
}
__device__ __forceinline__ float TimesSigmoid(float factor, float x) { return factor / (1 + expf(-x)); }

// tanh(log(1 + e)) is e (e + 2) / (e (e + 2) + 2).
__device__ __forceinline__ float Mish(float x) {
  const float power = expf(Lesser(x, 20.0f)), product = power * (power + 2);
  return x * (product / (product + 2));
}

// Each activation gives NaN for NaN.
template <int N>
__device__ __forceinline__ void Activate(const Steps& steps, float (&values)[N]) {
  const float alpha = steps.alpha, beta = steps.beta;
  const auto apply = [&](auto function) {
#pragma unroll
    for (int at = 0; at < N; ++at) values[at] = fmaf(function(values[at]), steps.scale, steps.shift);
  };
  switch (steps.kind) {
    case Kind::kNone:
      return apply([](float x) { return x; });
    case Kind::kRelu:
      return apply([](float x) { return Greater(x, 0.0f); });
    case Kind::kLeakyRelu:
      return apply([=](float x) { return x < 0 ? x * alpha : x; });
    case Kind::kClip:
      return apply([=](float x) { return Clip(x, alpha, beta); });
    case Kind::kSigmoid:
      return apply([](float x) { return TimesSigmoid(1, x); });
    case Kind::kHardSigmoid:
      return apply([=](float x) { return Clip(fmaf(x, alpha, beta), 0, 1); });
    case Kind::kSilu:
      return apply([](float x) { return TimesSigmoid(x, x); });
    case Kind::kHardSwish:
      return apply([=](float x) { return x * Clip(fmaf(x, alpha, beta), 0, 1); });
    case Kind::kGelu:
      return apply([](float x) { return 0.5f * x * erfcf(x * -0.70710678f); });
    case Kind::kGeluTanh:
      return apply([](float x) { return TimesSigmoid(x, 1.59576912f * fmaf(x * x, x * 0.044715f, x)); });
    case Kind::kMish:
      return apply([](float x) { return Mish(x); });
  }
}

template <int N, class T>
__device__ __forceinline__ void AddPack(float (&values)[N], const Pack<T, N>& pack) {
#pragma unroll
  for (int at = 0; at < N; ++at) values[at] += ToFloat(pack[at]);
}

// `count` and `per_row` are in packs of N elements.
template <class T, int N, class Index>
__global__ void AddAndActivate(const T* __restrict__ x, const T* __restrict__ bias,
                               const T* __restrict__ residual, T* __restrict__ y, Index count, Index per_row,
                               Steps steps) {
  for (const Index index : GridItems(count)) {
    Pack<T, N> pack = LoadPack<N>(x + index * N), shortcut{};
    if (residual) shortcut = LoadPack<N>(residual + index * N);
    float values[N] = {};
    AddPack(values, pack);
    if (bias) AddPack(values, LoadPack<N>(bias + index % per_row * N));
    if (residual && !steps.residual_last) AddPack(values, shortcut);
    Activate(steps, values);
    if (residual && steps.residual_last) AddPack(values, shortcut);
#pragma unroll
    for (int at = 0; at < N; ++at) pack[at] = FromFloat<T>(values[at]);
    StorePack(y + index * N, pack);
  }
}

}  // namespace

void Run(const BiasActivation& op, Context& context) {
  const int64_t count = op.x.size(), channels = op.bias ? op.C : count;
  const Steps steps{op.activation, op.alpha, op.beta, op.y_scale, op.y_shift, op.residual_last};
  WithFloat(op.x, [&](auto element) {
    WithIndex(count, [&](auto index) {
      using T = decltype(element);
      using Index = decltype(index);
      const T *x = op.x.as<T>(), *bias = op.bias.as<T>(), *residual = op.residual.as<T>();
      const bool in_packs =
          channels % Pack<T>::kSize == 0 && AreAligned(sizeof(Pack<T>), x, bias, residual, op.y.data);
      const int width = in_packs ? Pack<T>::kSize : 1;
      Launch(context, in_packs ? AddAndActivate<T, Pack<T>::kSize, Index> : AddAndActivate<T, 1, Index>,
             {BlocksFor(count / width)}, x, bias, residual, op.y.as<T>(), count / width, channels / width,
             steps);
    });
  });
}

}  // namespace ortops::elementwise::cuda

// CropTensor and its gradient. They move the widest units that the window's alignment allows.
#include "cuda/elements.h"
#include "ops/tensor/window.h"

namespace ortops::tensor::cuda {
namespace {

// Calls visit(unit, index, start, strides), with the window counted in units.
template <class Visit>
void WithUnits(const Tensor& whole, const Tensor& part, const Window& window, const Visit& visit) {
  const WindowBytes bytes(whole, window);
  const int64_t total = whole.size() * SizeOf(whole.type);
  uint64_t offsets = reinterpret_cast<uintptr_t>(whole.data) | reinterpret_cast<uintptr_t>(part.data);
  offsets |= total | bytes.start | bytes.strides.sizes[0];
  for (int axis = 1; axis < bytes.strides.rank; ++axis) offsets |= bytes.strides.steps[axis];
  const auto use = [&](auto unit) {
    constexpr int64_t kBytes = sizeof(unit);
    Strides strides = bytes.strides;
    strides.sizes[0] /= kBytes;
    for (int axis = 1; axis < strides.rank; ++axis) strides.steps[axis] /= kBytes;
    WithIndex(total / kBytes, [&](auto index) { visit(unit, index, bytes.start / kBytes, strides); });
  };
  if (offsets % 16 == 0) return use(Pack<uint32_t>{});
  if (offsets % 4 == 0) return use(uint32_t{});
  offsets % 2 == 0 ? use(uint16_t{}) : use(uint8_t{});
}

template <class Unit, class Index>
struct WindowPacks {
  const Unit* window;
  DeviceStrides<Index> strides;

  __device__ __forceinline__ Pack<Unit> operator()(Index first, int count) const {
    Pack<Unit> pack{};
    strides.template Walk<Pack<Unit>::kSize>(first, count,
                                             [&](int i, Index offset) { pack[i] = window[offset]; });
    return pack;
  }
};

// Writes all of dx in one pass, by asking of each unit where in the window it is.
template <class Unit, class Index>
struct PaddedPacks {
  const Unit* dy;
  Index start;
  int rank;
  Index sizes[kMaxRank + 1] = {};
  Divisor<Index> steps[kMaxRank + 1];

  PaddedPacks(const Unit* dy, int64_t start, const Strides& strides)
      : dy(dy), start(start), rank(strides.rank) {
    for (int axis = 0; axis < rank; ++axis) {
      sizes[axis] = strides.sizes[axis];
      steps[axis] = Divisor<Index>(strides.steps[axis]);
    }
  }

  __device__ __forceinline__ Unit At(Index position) const {
    if (position < start) return Unit{};
    Index rest = position - start, dense = 0;
#pragma unroll 1
    for (int axis = rank - 1; axis > 0; --axis) {
      const Index index = steps[axis].Divide(rest);
      if (index >= sizes[axis]) return Unit{};
      rest -= index * steps[axis].value;
      dense = (dense + index) * sizes[axis - 1];
    }
    return rest < sizes[0] ? dy[dense + rest] : Unit{};
  }

  // Positions past the end of dx are outside the window, so they read nothing.
  __device__ __forceinline__ Pack<Unit> operator()(Index first, int) const {
    Pack<Unit> pack;
#pragma unroll
    for (int i = 0; i < Pack<Unit>::kSize; ++i) pack[i] = At(first + i);
    return pack;
  }
};

}  // namespace

void Run(const CropTensor& op, Context& context) {
  if (op.y.size() == 0) return;
  WithUnits(op.x, op.y, WindowOf(op), [&](auto unit, auto index, int64_t start, const Strides& strides) {
    using Unit = decltype(unit);
    using Index = decltype(index);
    const WindowPacks<Unit, Index> packs{op.x.as<Unit>() + start, DeviceStrides<Index>(strides)};
    Fill<Index>(context, op.y.as<Unit>(), strides.count(), packs);
  });
}

void Run(const CropTensorGrad& op, Context& context) {
  const int64_t bytes = op.dx.size() * SizeOf(op.dx.type);
  if (op.dy.size() == 0) return Zero(context, op.dx.as<char>(), bytes);
  WithUnits(op.dx, op.dy, WindowOf(op), [&](auto unit, auto index, int64_t start, const Strides& strides) {
    using Unit = decltype(unit);
    using Index = decltype(index);
    Fill<Index>(context, op.dx.as<Unit>(), bytes / sizeof(Unit),
                PaddedPacks<Unit, Index>(op.dy.as<Unit>(), start, strides));
  });
}

}  // namespace ortops::tensor::cuda

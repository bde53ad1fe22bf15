// CropTensor and its gradient, which only move bytes.
#include <cstring>

#include "cpu/strided.h"
#include "ops/tensor/window.h"

namespace ortops::tensor::ORTOPS_ISA {
namespace {

constexpr int64_t kTaskBytes = 1 << 17;

template <int64_t kBytes>
HWY_INLINE void CopyPiece(const uint8_t* from, uint8_t* to) {
  if constexpr (kBytes < 16) {
    std::memcpy(to, from, kBytes);
  } else {
    const hn::FixedTag<uint8_t, kBytes> piece;
    hn::StoreU(hn::LoadU(piece, from), piece, to);
  }
}

// Calls use(copy) with a function that copies `length` bytes. It works in pieces of a fixed size, the last
// overlapping the one before: a call to memcpy would cost more than a short row does.
template <int64_t kPiece = sizeof(FloatVector), class Use>
HWY_INLINE void WithRowCopier(int64_t length, const Use& use) {
  if constexpr (kPiece > 1) {
    if (length < kPiece) return WithRowCopier<kPiece / 2>(length, use);
  }
  if (length == kPiece) return use([](const uint8_t* from, uint8_t* to) { CopyPiece<kPiece>(from, to); });
  use([last = length - kPiece](const uint8_t* from, uint8_t* to) {
    CopyPiece<kPiece>(from, to);
    if constexpr (kPiece == sizeof(FloatVector)) {
      const int64_t aligned = kPiece - reinterpret_cast<uintptr_t>(to) % kPiece;
      for (int64_t at = aligned; at < last; at += kPiece) CopyPiece<kPiece>(from + at, to + at);
    }
    CopyPiece<kPiece>(from + last, to + last);
  });
}

// Moves several rows with one shuffle where they lie close together, as when RGBA becomes RGB.
template <bool kGather>
class NarrowRows {
 public:
  explicit NarrowRows(const Strides& strides) : length_(strides.sizes[0]), step_(strides.steps[1]) {
    if (strides.sizes[1] < 2 * kLanes || (length_ | step_) % 4 != 0 || 3 * step_ > kBytes) return;
    rows_ = kBytes / step_;
    for (int row = 0, length = length_ / 4, step = step_ / 4; row < rows_; ++row) {
      for (int column = 0; column < length; ++column) {
        const int dense = row * length + column, strided = row * step + column;
        sources_[kGather ? dense : strided] = kGather ? strided : dense;
        kept_[kGather ? dense : strided] = -1;
      }
    }
  }

  bool suits() const { return rows_ > 0; }

  // Moves all but the last few of `count` rows, and says how many. The lanes left over are zeros, and land in
  // the gaps or on rows that are still to come.
  HWY_NOINLINE int64_t Move(const uint8_t* from, uint8_t* to, int64_t count) const {
    const hn::Repartition<uint8_t, Ints> bytes;
    const auto lookup = hn::IndicesFromVec(Ints(), hn::LoadU(Ints(), sources_));
    const IntVector kept = hn::LoadU(Ints(), kept_);
    const int64_t rows = rows_, length = length_, step = step_;
    int64_t done = 0;
    for (; (count - done) * length >= kBytes; done += rows) {
      const IntVector moved = hn::TableLookupLanes(hn::BitCast(Ints(), hn::LoadU(bytes, from)), lookup);
      hn::StoreU(hn::BitCast(bytes, hn::And(moved, kept)), bytes, to);
      from += rows * (kGather ? step : length);
      to += rows * (kGather ? length : step);
    }
    return done;
  }

 private:
  static constexpr int64_t kBytes = sizeof(IntVector);

  int64_t length_, step_, rows_ = 0;
  int32_t sources_[kLanes] = {}, kept_[kLanes] = {};
};

// `lead(source, target, count)` may take the first of some rows, and says how many; `copy` takes the others.
template <bool kGather, class Lead, class Copy>
HWY_NOINLINE HWY_FLATTEN void CopyRows(const WindowBytes& window, int64_t begin, int64_t end,
                                       const uint8_t* from, uint8_t* to, const Lead lead, const Copy copy) {
  const int64_t length = window.strides.sizes[0];
  if (kGather) from += window.start;
  if (!kGather) to += window.start;
  ForEachRows(window.strides, begin, end, [&](Rows rows) {
    const uint8_t* source = from + (kGather ? rows.strided : rows.dense);
    uint8_t* target = to + (kGather ? rows.dense : rows.strided);
    if (rows.length != length) return void(std::copy_n(source, rows.length, target));
    const int64_t from_step = kGather ? rows.step : length, to_step = kGather ? length : rows.step;
    const int64_t done = lead(source, target, rows.count);
    source += done * from_step, target += done * to_step;
    HWY_UNROLL(4)
    for (rows.count -= done; rows.count > 0; --rows.count, source += from_step, target += to_step) {
      copy(source, target);
    }
  });
}

// Copies the window's bytes from `begin` to `end`: out of the whole tensor with kGather, and into it without.
template <bool kGather>
void CopyWindow(const WindowBytes& window, int64_t begin, int64_t end, const uint8_t* from, uint8_t* to) {
  const NarrowRows<kGather> narrow(window.strides);
  WithRowCopier(window.strides.sizes[0], [&](const auto copy) {
    const auto run = [&](auto lead) { CopyRows<kGather>(window, begin, end, from, to, lead, copy); };
    narrow.suits() ? run([&](auto... rows) { return narrow.Move(rows...); }) : run([](auto...) { return 0; });
  });
}

// How many of the window's bytes lie before `position` in the whole tensor.
int64_t BytesBefore(const WindowBytes& window, int64_t position) {
  const Strides& strides = window.strides;
  int64_t rest = std::max<int64_t>(position - window.start, 0), before = 0, inside = strides.count();
  for (int axis = strides.rank - 1; axis >= 0; --axis) {
    const int64_t index = rest / strides.steps[axis];
    if (index >= strides.sizes[axis]) return before + inside;
    inside /= strides.sizes[axis];
    before += index * inside;
    rest %= strides.steps[axis];
  }
  return before;
}

}  // namespace

void Run(const CropTensor& op, Context& context) {
  if (op.y.size() == 0) return;
  const WindowBytes window(op.x, WindowOf(op));
  ParallelRanges(context, window.strides.count(), kTaskBytes, [&](int64_t begin, int64_t end) {
    CopyWindow<true>(window, begin, end, op.x.as<uint8_t>(), op.y.as<uint8_t>());
  });
}

// Each task clears its stretch of dx, then fills in the window while that stretch is still in cache.
void Run(const CropTensorGrad& op, Context& context) {
  const int64_t bytes = op.dx.size() * SizeOf(op.dx.type);
  std::optional<WindowBytes> window;
  if (op.dy.size() > 0) window.emplace(op.x, WindowOf(op));
  uint8_t* dx = op.dx.as<uint8_t>();
  ParallelRanges(context, bytes, kTaskBytes / 4, [&](int64_t begin, int64_t end) {
    const int64_t first = window ? BytesBefore(*window, begin) : 0,
                  last = window ? BytesBefore(*window, end) : 0;
    if (last - first < end - begin) std::memset(dx + begin, 0, end - begin);
    if (window) CopyWindow<false>(*window, first, last, op.dy.as<uint8_t>(), dx);
  });
}

}  // namespace ortops::tensor::ORTOPS_ISA

// CropTensor and its gradient, which only move bytes.
#include <cstring>

#include "cpu/strided.h"
#include "ops/tensor/window.h"

namespace ortops::ORTOPS_ISA {
namespace {

constexpr int64_t kTaskBytes = 1 << 17;

// Copies in pieces of a fixed size, the last overlapping the one before: a call to memcpy for each row would
// cost more than a short row does.
template <int64_t kPiece = sizeof(FloatVector)>
void CopyRows(const char* from, int64_t from_step, char* to, int64_t to_step, int64_t length, int64_t count) {
  if constexpr (kPiece > 1) {
    if (length < kPiece) return CopyRows<kPiece / 2>(from, from_step, to, to_step, length, count);
  }
  const hn::FixedTag<uint8_t, kPiece> piece;
  const auto copy = [&](int64_t at) {
    if constexpr (kPiece < 16) {
      std::memcpy(to + at, from + at, kPiece);
    } else {
      hn::StoreU(hn::LoadU(piece, reinterpret_cast<const uint8_t*>(from + at)), piece,
                 reinterpret_cast<uint8_t*>(to + at));
    }
  };
  for (; count > 0; --count, from += from_step, to += to_step) {
    copy(0);
    if constexpr (kPiece == sizeof(FloatVector)) {
      const int64_t aligned = kPiece - reinterpret_cast<uintptr_t>(to) % kPiece;
      for (int64_t at = aligned; at < length - kPiece; at += kPiece) copy(at);
    }
    copy(length - kPiece);
  }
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
  const char* x = op.x.as<char>() + window.start;
  char* y = op.y.as<char>();
  ParallelRanges(context, window.strides.count(), kTaskBytes, [&](int64_t begin, int64_t end) {
    ForEachRows(window.strides, begin, end, [&](Rows rows) {
      CopyRows(x + rows.strided, rows.step, y + rows.dense, rows.length, rows.length, rows.count);
    });
  });
}

// Each task clears its stretch of dx, then fills in the window while that stretch is still in cache.
void Run(const CropTensorGrad& op, Context& context) {
  const int64_t bytes = op.dx.size() * SizeOf(op.dx.type);
  std::optional<WindowBytes> window;
  if (op.dy.size() > 0) window.emplace(op.x, WindowOf(op));
  const char* dy = op.dy.as<char>();
  char* dx = op.dx.as<char>();
  ParallelRanges(context, bytes, kTaskBytes / 4, [&](int64_t begin, int64_t end) {
    std::memset(dx + begin, 0, end - begin);
    if (!window) return;
    ForEachRows(window->strides, BytesBefore(*window, begin), BytesBefore(*window, end), [&](Rows rows) {
      CopyRows(dy + rows.dense, rows.length, dx + window->start + rows.strided, rows.step, rows.length,
               rows.count);
    });
  });
}

}  // namespace ortops::ORTOPS_ISA

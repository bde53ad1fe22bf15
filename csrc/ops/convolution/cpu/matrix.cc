#include "ops/convolution/cpu/matrix.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

// Each of a panel's first tiles prefetches this share of the next panel, which may have to come from memory.
constexpr int kPrefetchingTiles = 4;

HWY_INLINE void PrefetchToL2(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

template <int kRows, int kVectors>
HWY_INLINE void PrefetchTile(const Upcoming& matrix, int64_t row, int64_t column) {
  if (!matrix.data) return;
  Unrolled<kRows>([&](int index) {
    const auto start = reinterpret_cast<uintptr_t>(matrix.data + (row + index) * matrix.stride + column);
    for (int at = 0; at < kVectors * kLanes; at += kLineFloats) PrefetchToL2(start + at * sizeof(float));
  });
}

template <int kRows, int kVectors>
HWY_INLINE void MultiplyTile(const Product& product, int64_t row, int64_t column, uintptr_t& ahead) {
  constexpr int kWidth = kVectors * kLanes;
  constexpr int kBytesAhead = kWidth * sizeof(float) / kPrefetchingTiles;
  PrefetchTile<kRows, kVectors>(product.output, row, column);
  PrefetchTile<kRows, kVectors>(product.residual, row, column);
  FloatVector sums[kRows][kVectors];
  Unrolled<kRows>([&](int i) { Unrolled<kVectors>([&](int j) { sums[i][j] = hn::Zero(Floats()); }); });

  const float* panel = product.weights.data + column * product.weights.depth;
  const Segment* const last = product.segments + product.segment_count;
  for (const Segment* segment = product.segments; segment != last; ++segment) {
    const float* left[kRows];
    Unrolled<kRows>([&](int i) { left[i] = product.table[segment->first_pointer + row + i]; });
    const float* right = panel + segment->weight_row * kWidth;
    const int64_t end = segment->offset + segment->length;
    HWY_UNROLL(2)
    for (int64_t at = segment->offset; at < end; ++at, right += kWidth, ahead += kBytesAhead) {
      PrefetchToL2(ahead);
      FloatVector weights[kVectors];
      Unrolled<kVectors>([&](int j) { weights[j] = hn::Load(Floats(), right + j * kLanes); });
      Unrolled<kRows>([&](int i) {
        const FloatVector value = Splat(left[i][at]);
        Unrolled<kVectors>([&](int j) { sums[i][j] = hn::MulAdd(value, weights[j], sums[i][j]); });
      });
    }
  }

  const int64_t stride = product.sums_stride;
  float* to = product.sums + row * stride + column;
  if (product.adds_to_sums) {
    Unrolled<kRows>([&](int i) {
      Unrolled<kVectors>(
          [&](int j) { sums[i][j] = hn::Add(sums[i][j], hn::Load(Floats(), to + i * stride + j * kLanes)); });
    });
  }
  Unrolled<kRows>([&](int i) {
    Unrolled<kVectors>([&](int j) { hn::Store(sums[i][j], Floats(), to + i * stride + j * kLanes); });
  });
}

// The tiles of kRows rows from `begin` to `end`, in one panel.
template <int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void MultiplyTiles(const Product& product, int64_t begin, int64_t end,
                                            int64_t column, const float* next_panel) {
  uintptr_t ahead = 0;
  for (int64_t row = begin, tile = 0; row < end; row += kRows, ++tile) {
    if (tile % kPrefetchingTiles == 0) ahead = reinterpret_cast<uintptr_t>(next_panel);
    MultiplyTile<kRows, kVectors>(product, row, column, ahead);
  }
}

using TileFunction = void (*)(const Product&, int64_t, int64_t, int64_t, const float*);

template <int... kIndex>
TileFunction TilesOf(int64_t rows, int64_t vectors, std::integer_sequence<int, kIndex...>) {
  static constexpr TileFunction kFunctions[] = {
      MultiplyTiles<kIndex % kTileRows + 1, kIndex / kTileRows + 1>...};
  return kFunctions[(vectors - 1) * kTileRows + rows - 1];
}

}  // namespace

void Multiply(const Product& product) {
  const Panels& weights = product.weights;
  // A tile of one or two rows would wait for its own sums, so the last two tiles share their rows evenly.
  const int64_t spare = product.rows % kTileRows;
  const int64_t rest =
      spare > 0 && spare < kTileRows - 2 && product.rows > kTileRows ? spare + kTileRows : spare;
  const int64_t whole = product.rows - rest, half = rest > kTileRows ? rest / 2 : 0;
  const int64_t first_row = product.segment_count > 0 ? product.segments[0].weight_row : 0;
  for (int64_t column = 0; column < weights.columns; column += kPanelWidth) {
    const bool is_last = column + kPanelWidth >= weights.columns;
    const float* next = !is_last               ? weights.At(first_row, column + kPanelWidth)
                        : product.next_weights ? product.next_weights
                                               : weights.At(first_row, column);
    const auto run = [&](int64_t tile_rows, int64_t begin, int64_t end) {
      if (begin == end) return;
      const auto shapes = std::make_integer_sequence<int, kTileRows * kTileVectors>();
      TilesOf(tile_rows, weights.WidthAt(column) / kLanes, shapes)(product, begin, end, column, next);
    };
    run(kTileRows, 0, whole);
    run(half, whole, whole + half);
    run(rest - half, whole + half, product.rows);
  }
}

}  // namespace ortops::convolution::ORTOPS_ISA

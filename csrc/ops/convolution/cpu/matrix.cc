#include "ops/convolution/cpu/matrix.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

// Each of a panel's first tiles prefetches this share of the next panel, which may have to come from memory.
constexpr int kPrefetchingTiles = 4;

template <int kRows, int kVectors>
class Tile {
 public:
  static constexpr int kWidth = kVectors * kLanes;

  HWY_INLINE Tile() {
    ForEachSum([](FloatVector& sum, int, int) { sum = hn::Zero(Floats()); });
  }

  // Adds the products over one segment. `ahead` is the address to prefetch, and moves on.
  HWY_INLINE void Add(const float* const* rows, const Segment& segment, const float* panel,
                      uintptr_t& ahead) {
    const float* left[kRows];
    Unrolled<kRows>([&](int i) { left[i] = rows[segment.first_pointer + i]; });
    const float* right = panel + segment.weight_row * kWidth;
    const int64_t end = segment.offset + segment.length;
    HWY_ASSUME(segment.offset < end);
    // Unrolled further, GCC shuffles the sums among the registers and spills some.
    HWY_UNROLL(2)
    for (int64_t at = segment.offset; at < end; ++at, right += kWidth) {
      Prefetch(reinterpret_cast<const float*>(ahead), 0);
      ahead += kWidth * sizeof(float) / kPrefetchingTiles;
      FloatVector weights[kVectors];
      Unrolled<kVectors>([&](int j) { weights[j] = hn::Load(Floats(), right + j * kLanes); });
      ForEachSum(
          [&](FloatVector& sum, int i, int j) { sum = hn::MulAdd(Splat(left[i][at]), weights[j], sum); });
    }
  }

  HWY_INLINE void AddEarlier(const float* from, int64_t stride) {
    ForEachSum([&](FloatVector& sum, int i, int j) {
      sum = hn::Add(sum, hn::Load(Floats(), from + i * stride + j * kLanes));
    });
  }

  HWY_INLINE void Store(float* to, int64_t stride) {
    ForEachSum(
        [&](FloatVector& sum, int i, int j) { hn::Store(sum, Floats(), to + i * stride + j * kLanes); });
  }

  HWY_INLINE void Finish(const Ending& ending, int64_t row, int64_t column) {
    ending.FinishTile(sums_, row, column);
  }

 private:
  template <class Visit>
  HWY_INLINE void ForEachSum(const Visit& visit) {
    Unrolled<kRows>([&](int i) { Unrolled<kVectors>([&](int j) { visit(sums_[i][j], i, j); }); });
  }

  FloatVector sums_[kRows][kVectors];
};

// The tiles of kRows rows from `begin` to `end`, in one panel.
template <int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void MultiplyTiles(const Product& product, int64_t begin, int64_t end,
                                            int64_t column, const float* next_panel) {
  // Copies, because the compiler must assume that a stored vector changes `product`.
  const float* const* const table = product.table;
  const float* const panel = product.weights.data + column * product.weights.depth;
  const Segment *const first = product.segments, *const last = first + product.segment_count;
  const int64_t stride = product.sums_stride;
  float* sums = product.sums + begin * stride + column;
  uintptr_t ahead = 0;
  for (int64_t row = begin, index = 0; row < end; row += kRows, sums += kRows * stride, ++index) {
    if (index % kPrefetchingTiles == 0) ahead = reinterpret_cast<uintptr_t>(next_panel);
    if (product.ending) product.ending->PrefetchTile<kRows, kVectors>(row, column);
    Tile<kRows, kVectors> tile;
    for (const Segment* segment = first; segment != last; ++segment)
      tile.Add(table + row, *segment, panel, ahead);
    if (product.adds_to_sums) tile.AddEarlier(sums, stride);
    product.finishes ? tile.Finish(*product.ending, row, column) : tile.Store(sums, stride);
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

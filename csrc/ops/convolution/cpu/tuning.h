// The numbers by which work is cut up and algorithms are chosen. docs/architecture.md says how to fit them.
#pragma once

#include "ops/convolution/cpu/matrix.h"

namespace ortops::convolution::ORTOPS_ISA {

// A product takes at most this many rows of weights at once, so that a panel of them stays near the core.
constexpr int64_t kDepthPerProduct = 512;
// The direct algorithm works on blocks of this many pixels and output channels. It takes fewer pixels where
// their inputs would have more than kBlockInputFloats numbers, which should stay in L2.
constexpr int64_t kMostBlockRows = 16 * kTileRows, kFewestBlockRows = 8 * kTileRows;
constexpr int64_t kBlockColumns = 128;
constexpr int64_t kBlockInputFloats = 48 << 10;

// What Winograd's algorithm spends on one element of a tile, in multiplications: to transform a channel of
// the input, of the output and of a filter, and to start and end a product for one output channel.
constexpr int64_t kInputElementCost = 12, kOutputElementCost = 1, kWeightElementCost = 7, kProductCost = 4;
// Up to this many tiles, or as many as there are filters, weights are transformed just before each product.
constexpr int64_t kFewTiles = 8 * kTileRows;
constexpr int64_t kMostTilesAtOnce = 24 * kTileRows;
// Each thread transforms the weights for itself if they come to no more than this.
constexpr int64_t kPrivateWeightFloats = 300 << 10;
constexpr int64_t kTransformedInputFloats = 64 << 10;

inline int64_t TilesPerBlock(int64_t floats_per_tile) {
  return std::clamp<int64_t>(kTransformedInputFloats / floats_per_tile / kTileRows, 4, 8) * kTileRows;
}

// A task is worth handing to another thread from this many multiplications of vectors on.
constexpr int64_t kLeastTaskWork = 1 << 16;
constexpr int64_t kMostTasks = 64;

// How many of `count` items make a task, where each takes `multiplications` of single numbers.
inline int64_t ItemsPerTask(int64_t count, int64_t multiplications) {
  return Greater(CeilDiv(kLeastTaskWork, multiplications / kLanes + 1), CeilDiv(count, kMostTasks));
}

}  // namespace ortops::convolution::ORTOPS_ISA

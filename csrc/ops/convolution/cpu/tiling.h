// The tiles of Winograd's algorithm on a layer's maps: from pixels to matrices, and back.
#pragma once

#include "ops/convolution/cpu/input.h"
#include "ops/convolution/cpu/results.h"
#include "ops/convolution/cpu/winograd_transforms.h"

namespace ortops::convolution::ORTOPS_ISA {

// Consecutive tiles, counted through all images.
struct Tiles {
  int64_t first, count;
};

// A matrix for each element of a tile, with a row for each tile. Where the channels are more than `width`,
// each further slice of them has its own set of matrices.
struct Matrices {
  float* data;
  int64_t width, stride;
};

// With a dilation of d, every d-th output has the same inputs as without: each such phase has its own tiles.
inline int64_t TilesPerPhase(const Scheme& scheme, const Axis& axis) {
  return CeilDiv(axis.outputs, scheme.outputs * axis.dilation);
}

inline int64_t TilesPerImage(const Scheme& scheme, const Window& window) {
  return TilesPerPhase(scheme, window.rows) * window.rows.dilation * TilesPerPhase(scheme, window.columns) *
         window.columns.dilation;
}

class Tiling {
 public:
  // `TransformOutput` takes at most this many channels.
  static constexpr int64_t kMostChannels = 64;

  Tiling(const Scheme& scheme, const Input& input, const Window& window, const Results& results)
      : scheme_(scheme), input_(input), window_(window), results_(results) {}

  void TransformInput(Tiles tiles, const Matrices& to) const;
  void TransformOutput(Tiles tiles, const Matrices& sums, Channels channels) const;

 private:
  struct Run;
  template <class Visit>
  void ForEachRun(Tiles tiles, const Visit& visit) const;

  const Scheme& scheme_;
  const Input& input_;
  const Window& window_;
  const Results& results_;
};

}  // namespace ortops::convolution::ORTOPS_ISA

// A few channels of one feature map, as the pooling loops see them.
//
// All channels of a bin share one geometry, so vectors run across channels. That needs the channels of a
// cell side by side, which pays only if enough is read. The same loops therefore also run on the planes
// where they lie, with vectors of one lane.
#pragma once

#include <cstring>

#include "cpu/transpose.h"
#include "ops/roi/geometry.h"

namespace ortops::ORTOPS_ISA {

struct Rectangle {
  Span rows, columns;
};

// `count` channels in the tensor's own layout.
struct Planes {
  float* first;
  int64_t stride;
  int count, height, width;

  int64_t cells() const { return int64_t{height} * width; }
};

// Each cell has kVectors vectors of type D.
template <class D, int kVectorCount>
struct Cells {
  using Tag = D;
  using Vector = hn::Vec<D>;
  static constexpr int kVectors = kVectorCount;
  static constexpr int kStep = HWY_MAX_LANES_D(D);
  static constexpr int kChannels = kVectors * kStep;
  static constexpr bool kPacked = kStep > 1;
  static constexpr int64_t kColumnStride = kPacked ? kChannels : 1;

  float* data;
  int width;
  int64_t plane_stride;

  int64_t row_stride() const { return width * kColumnStride; }
  float* At(int row, int column) const { return data + row * row_stride() + column * kColumnStride; }
  float* Part(float* cell, int vector) const { return cell + vector * (kPacked ? kStep : plane_stride); }
  Vector Load(float* cell, int vector) const { return hn::LoadU(D(), Part(cell, vector)); }
};

template <int kVectors>
using PackedCells = Cells<Floats, kVectors>;
template <int kChannels>
using PlanarCells = Cells<hn::CappedTag<float, 1>, kChannels>;

// Calls body(0) .. body(kCount - 1) without a loop, so that arrays indexed by it stay in registers.
template <int kCount, class Body>
HWY_INLINE void Unrolled(const Body& body) {
  HWY_UNROLL(8)
  for (int index = 0; index < kCount; ++index) body(index);
}

// Moves planes to and from the packed layout [H][W][channels], in tiles of kLanes consecutive cells.
class Packing {
 public:
  static int64_t Tiles(int64_t cells) { return CeilDiv<int64_t>(cells, kLanes); }

  // With `blank`, tiles start as zeros instead of the planes' values. `ready` has a byte for each tile.
  Packing(const Planes& planes, int channels, float* packed, uint8_t* ready, bool blank)
      : planes_(planes), channels_(channels), packed_(packed), ready_(ready), blank_(blank) {
    std::memset(ready_, 0, Tiles(planes_.cells()));
  }

  void PackAll() {
    for (int64_t tile = 0; tile < Tiles(planes_.cells()); ++tile) Pack(tile);
  }

  void Pack(const Rectangle& area) {
    if (area.columns.size() <= 0) return;
    for (int64_t row = area.rows.begin; row < area.rows.end; ++row) {
      const int64_t last = (row * planes_.width + area.columns.end - 1) / kLanes;
      for (int64_t tile = (row * planes_.width + area.columns.begin) / kLanes; tile <= last; ++tile) {
        if (!ready_[tile]) Pack(tile);
      }
    }
  }

  // Writes back the tiles that were packed.
  void Unpack() const {
    for (int64_t tile = 0; tile < Tiles(planes_.cells()); ++tile) {
      if (!ready_[tile]) continue;
      TransposeMatrix(Packed(tile), channels_, planes_.first + tile * kLanes, planes_.stride, Length(tile),
                      planes_.count);
    }
  }

 private:
  float* Packed(int64_t tile) const { return packed_ + tile * kLanes * channels_; }
  int64_t Length(int64_t tile) const { return std::min<int64_t>(kLanes, planes_.cells() - tile * kLanes); }

  void Pack(int64_t tile) {
    ready_[tile] = 1;
    // Unused lanes are cleared too: stray denormals in them would be slow.
    if (blank_ || planes_.count < channels_) std::fill_n(Packed(tile), kLanes * channels_, 0.0f);
    if (blank_) return;
    TransposeMatrix(planes_.first + tile * kLanes, planes_.stride, Packed(tile), channels_, planes_.count,
                    Length(tile));
  }

  Planes planes_;
  int channels_;
  float* packed_;
  uint8_t* ready_;
  bool blank_;
};

}  // namespace ortops::ORTOPS_ISA

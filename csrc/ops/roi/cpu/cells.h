// A few channels of one feature map, as the pooling loops see them.
//
// All channels of a bin share one geometry, so vectors run across channels. That needs the channels of a
// cell side by side, which pays only if enough is read. The same loops therefore also run on the planes
// where they lie, with vectors of one lane.
#pragma once

#include "cpu/vectors.h"
#include "generated/roi.h"
#include "ops/roi/geometry.h"

namespace ortops::roi::ORTOPS_ISA {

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

template <class D, int kVectorCount>
struct ChannelBlock {
  using Tag = D;
  using Vector = hn::Vec<D>;
  static constexpr int kVectors = kVectorCount;
  static constexpr int kStep = HWY_MAX_LANES_D(D);
  static constexpr int kChannels = kVectors * kStep;
};

// The planes of one group of bins, repacked as [H][W][kChannels].
template <int kVectors>
struct PackedCells : ChannelBlock<Floats, kVectors> {
  static constexpr int64_t kColumnStride = kVectors * kLanes;
  float* data;
  int width;
  int first_pair;  // The row at which max pooling's pairs of rows start, or 0 if there are none.

  PackedCells ForBin(int, int) const { return *this; }
  float* At(int row, int column) const { return data + (int64_t{row} * width + column) * kColumnStride; }
  float* Part(float* cell, int vector) const { return cell + vector * kLanes; }
  FloatVector Load(float* cell, int vector) const { return hn::Load(Floats(), Part(cell, vector)); }
};

// The planes of all groups, where they lie.
template <int kChannels>
struct PlanarCells : ChannelBlock<hn::CappedTag<float, 1>, kChannels> {
  static constexpr int64_t kColumnStride = 1;
  static constexpr int first_pair = 0;
  float* data;
  int width;
  int64_t cells, channel_stride;
  const int* row_planes;  // A bin reads the plane row_planes[i] + column_planes[j] of each channel.
  const int* column_planes;

  PlanarCells ForBin(int i, int j) const {
    PlanarCells moved = *this;
    moved.data += (row_planes[i] + column_planes[j]) * cells;
    return moved;
  }
  float* At(int row, int column) const { return data + row * width + column; }
  float* Part(float* cell, int channel) const { return cell + channel * channel_stride; }
  auto Load(float* cell, int channel) const {
    return hn::LoadU(hn::CappedTag<float, 1>(), Part(cell, channel));
  }
};

// Some channels of a channels-last map, where they lie.
template <class D, int kVectors>
struct NhwcCells : ChannelBlock<D, kVectors> {
  const float* data;
  int64_t width, channels;

  NhwcCells ForBin(int, int) const { return *this; }
  const float* At(int row, int column) const { return data + (row * width + column) * channels; }
  auto Load(const float* cell, int vector) const { return hn::LoadU(D(), cell + vector * this->kStep); }
};

// One box's values, laid out like the cells: [bin][channel] if packed, and otherwise [channel][bin].
template <class Block>
struct BinValues {
  float* data;
  // Memory of the same size that is needed soon. Fetching it a line per vector hides the wait for it.
  const float* upcoming;
  int64_t channel_stride = 0;

  auto Load(int64_t bin, int vector) const {
    return hn::LoadU(typename Block::Tag(), data + Fetch(bin, vector));
  }
  void Store(int64_t bin, int vector, typename Block::Vector value) const {
    hn::StoreU(value, typename Block::Tag(), data + Fetch(bin, vector));
  }

 private:
  int64_t Fetch(int64_t bin, int vector) const {
    if (Block::kStep == 1) return vector * channel_stride + bin;
    const int64_t offset = bin * Block::kChannels + vector * Block::kStep;
    if (vector * Block::kStep % 16 == 0) __builtin_prefetch(upcoming + offset, 0, 2);
    return offset;
  }
};

}  // namespace ortops::roi::ORTOPS_ISA

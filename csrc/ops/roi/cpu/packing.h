// Moves planes to and from the NHWC layout, [H][W][channels], in tiles of kLanes consecutive cells.
#pragma once

#include <cstring>

#include "cpu/transpose.h"
#include "ops/roi/cpu/cells.h"

namespace ortops::roi::ORTOPS_ISA {

class NhwcPacking {
 public:
  static int64_t Tiles(int64_t cells) { return cells / kLanes + 2; }

  // With `blank`, tiles start as zeros instead of the planes' values. `ready` has a byte for each tile.
  NhwcPacking(const Planes& planes, int channels, float* packed, uint8_t* ready, bool blank)
      : planes_(planes),
        channels_(channels),
        packed_(packed),
        ready_(ready),
        blank_(blank),
        lead_(reinterpret_cast<uintptr_t>(planes.first) / sizeof(float) % kLanes),
        tiles_(CeilDiv<int64_t>(planes.cells() + lead_, kLanes)) {
    std::memset(ready_, 0, tiles_);
  }

  void PackAll() { PackTiles(0, tiles_); }

  void Pack(const Rectangle& area) {
    if (area.columns.size() <= 0) return;
    for (int64_t row = area.rows.begin; row < area.rows.end; ++row) {
      const int64_t last = (lead_ + row * planes_.width + area.columns.end - 1) / kLanes;
      for (int64_t tile = (lead_ + row * planes_.width + area.columns.begin) / kLanes; tile <= last; ++tile) {
        if (!ready_[tile]) PackTiles(tile, tile + 1);
      }
    }
  }

  // Writes back the tiles that were packed.
  void Unpack() const {
    ForEachPart(0, tiles_, [&](int64_t tile, float* planar, float* packed, int channels, int cells) {
      if (ready_[tile]) TransposePart(packed, channels_, planar, planes_.stride, cells, channels);
    });
  }

 private:
  // One vector of channels after another, since a processor follows only so many streams.
  template <class Visit>
  HWY_INLINE void ForEachPart(int64_t first_tile, int64_t end_tile, const Visit& visit) const {
    for (int channel = 0; channel < planes_.count; channel += kLanes) {
      const int channels = Lesser(planes_.count - channel, kLanes);
      for (int64_t tile = first_tile; tile < end_tile; ++tile) {
        const int64_t cell = Greater<int64_t>(tile * kLanes - lead_, 0);
        const int cells = Lesser((tile + 1) * kLanes - lead_, planes_.cells()) - cell;
        float* planar = planes_.first + channel * planes_.stride + cell;
        if (end_tile - tile > kAhead) {
          for (int index = 0; index < channels; ++index)
            __builtin_prefetch(planar + index * planes_.stride + kAhead * kLanes, 0, 2);
        }
        visit(tile, planar, packed_ + cell * channels_ + channel, channels, cells);
      }
    }
  }

  void PackTiles(int64_t first, int64_t end) {
    for (int64_t tile = first; tile < end; ++tile) ready_[tile] = 1;
    if (blank_) {
      std::fill(packed_ + Greater<int64_t>(first * kLanes - lead_, 0) * channels_,
                packed_ + Lesser(end * kLanes - lead_, planes_.cells()) * channels_, 0.0f);
      return;
    }
    ForEachPart(first, end, [&](int64_t, float* planar, float* packed, int channels, int cells) {
      TransposePart<true>(planar, planes_.stride, packed, channels_, channels, cells);
    });
  }

  static constexpr int kAhead = 128 / kLanes;

  Planes planes_;
  int channels_;
  float* packed_;
  uint8_t* ready_;
  bool blank_;
  int lead_;  // The first tile is this much shorter, so that the others start on a cache line.
  int64_t tiles_;
};

}  // namespace ortops::roi::ORTOPS_ISA

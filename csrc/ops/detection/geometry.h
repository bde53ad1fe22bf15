// How candidates are ranked and what their boxes are, for the CPU and CUDA kernels alike.
//
// All of it is float32, rounded after each operation in the order written: a last-bit difference would
// change which boxes are kept.
#pragma once

#include <cmath>

#include "core/host_device.h"

namespace ortops::detection {

// A candidate's score above its position. Keys rise as scores fall, so no two tie; NaN comes first.
using Key = uint64_t;

template <class To, class From>
ORTOPS_HD To BitsAs(From from) {
  union {
    From from;
    To to;
  } bits{from};
  return bits.to;
}

// Its own inverse.
ORTOPS_HD uint32_t FlipPositive(uint32_t bits) { return bits >> 31 ? bits : bits ^ 0x7fffffffu; }

ORTOPS_HD Key KeyOf(float score, uint32_t position) {
  const uint32_t rank = score == score ? FlipPositive(BitsAs<uint32_t>(score + 0.0f)) : 0;  // -0 + 0 is 0.
  return Key{rank} << 32 | position;
}

ORTOPS_HD float ScoreOf(Key key) { return BitsAs<float>(FlipPositive(static_cast<uint32_t>(key >> 32))); }
ORTOPS_HD uint32_t PositionOf(Key key) { return static_cast<uint32_t>(key); }

// The keys from `begin` up to `end`; by default, all.
struct KeyRange {
  Key begin = 0, end = ~Key{0};

  static ORTOPS_HD KeyRange Above(float score) { return {Key{1} << 32, KeyOf(score, 0)}; }
  ORTOPS_HD bool Holds(Key key) const { return begin <= key && key < end; }
};

struct Corners {
  float x1, y1, x2, y2;
};

struct SizedBox : Corners {
  float area;
};

// `extra` is 1 where sides include their last pixel. A NaN corner always gives a NaN area.
ORTOPS_HD SizedBox PaddleBox(Corners box, float extra) {
  const float area = (box.x2 - box.x1 + extra) * (box.y2 - box.y1 + extra);
  if (!(box.x2 < box.x1 || box.y2 < box.y1)) return {box, area};
  const bool has_nan = box.x1 != box.x1 || box.y1 != box.y1 || box.x2 != box.x2 || box.y2 != box.y2;
  return {box, has_nan ? NAN : 0};
}

enum class BoxFormat { kCorners, kCenter, kOrdered };

// A box of GreedyNms. One that can overlap nothing gets a NaN area.
ORTOPS_HD SizedBox SolidBox(Corners given, BoxFormat format) {
  const auto [a, b, c, d] = given;
  Corners box = given;
  if (format == BoxFormat::kCenter) box = {a - c / 2, b - d / 2, a + c / 2, b + d / 2};
  if (format == BoxFormat::kCorners) box = {Lesser(a, c), Lesser(b, d), Greater(a, c), Greater(b, d)};
  const bool solid = box.x1 < box.x2 && box.y1 < box.y2;
  return {box, solid ? (box.x2 - box.x1) * (box.y2 - box.y1) : NAN};
}

// When a kept box suppresses a candidate.
struct OverlapRule {
  float threshold;
  float eta;
  float extra;
  bool nan_suppresses;

  ORTOPS_HD bool tightens() const { return eta < 1 && threshold > 0.5f; }
  ORTOPS_HD void AfterKeeping() {
    if (tightens()) threshold *= eta;
  }
};

// Rounds as glibc's expf nearly always does; the device's own is less exact.
ORTOPS_HD float Exp(float value) {
#ifdef __CUDA_ARCH__
  return static_cast<float>(exp(static_cast<double>(value)));
#else
  return expf(value);
#endif
}

// One side of a proposal.
struct ProposedSide {
  float first, last;
  bool usable;
};

struct ProposalRule {
  float extra;
  float min_size;

  ORTOPS_HD ProposedSide Side(float first, float last, float shift, float growth, float image) const {
    constexpr float kMostGrowth = 4.135166556742356f;  // log(1000 / 16)
    const float length = last - first + extra;
    const float centre = shift * length + (first + length / 2);
    const float half = Exp(Lesser(growth, kMostGrowth)) * length / 2;
    first = Greater(Lesser(centre - half, image - extra), 0.0f);
    last = Greater(Lesser(centre + half - extra, image - extra), 0.0f);
    const float side = last - first + extra;
    return {first, last, side >= min_size && (extra == 0 || first + side / 2 <= image)};
  }

  // Moves an anchor by (dx, dy, dw, dh), and tells whether the box is usable.
  ORTOPS_HD bool Propose(Corners anchor, const float* moves, float height, float width, Corners& box) const {
    const ProposedSide x = Side(anchor.x1, anchor.x2, moves[0], moves[2], width);
    const ProposedSide y = Side(anchor.y1, anchor.y2, moves[1], moves[3], height);
    box = {x.first, y.first, x.last, y.last};
    return x.usable && y.usable;
  }
};

}  // namespace ortops::detection

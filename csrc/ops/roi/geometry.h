// Where boxes, bins and samples lie, for the CPU and CUDA kernels and their gradients alike.
//
// All of it is float32, rounded after each operation in the order written: a last-bit difference would
// change which cells are read. Everything is per axis, since rows and columns follow the same rules.
#pragma once

#include <cfloat>
#include <cmath>

#include "core/host_device.h"

namespace ortops::roi {

// Gives `low` for NaN, so that the result can always become an index.
ORTOPS_HD float Clamp(float value, float low, float high) { return value > low ? Lesser(value, high) : low; }

ORTOPS_HD bool IsFinite(float value) { return fabsf(value) <= FLT_MAX; }

// roundf, which on x86 would be a library call. 0.49999997 is the float below one half.
ORTOPS_HD float Round(float value) { return truncf(value + copysignf(0.49999997f, value)); }

struct Interval {
  float first, last;
};

struct Box {
  Interval x, y;

  ORTOPS_HD bool finite() const {
    return IsFinite(x.first) && IsFinite(x.last) && IsFinite(y.first) && IsFinite(y.last);
  }
};

ORTOPS_HD bool IsImageIndex(float index, int64_t batch) {
  return index >= 0 && index < 0x1p62f && index == floorf(index) && static_cast<int64_t>(index) < batch;
}

// The cells from `begin` up to `end`.
struct Span {
  int begin, end;

  ORTOPS_HD int size() const { return end - begin; }
};

// `begin` and `end` are whole numbers, or not finite.
ORTOPS_HD Span ClippedSpan(float begin, float end, int limit) {
  const int first = static_cast<int>(Clamp(begin, 0, static_cast<float>(limit)));
  return {first, Greater(first, static_cast<int>(Clamp(end, 0, static_cast<float>(limit))))};
}

// Bins of whole cells: RoiPool and both conventions of PSRoiPool.
struct CellBins {
  float before_rounding;  // The box's start is added either before an edge is rounded,
  float after_rounding;   // or after.
  float step;
  int limit;

  ORTOPS_HD Span operator[](int bin) const {
    return ClippedSpan(floorf(static_cast<float>(bin) * step + before_rounding) + after_rounding,
                       ceilf(static_cast<float>(bin + 1) * step + before_rounding) + after_rounding, limit);
  }
};

// `extra` is 1 where the box includes its last cell. Ends are capped so that their difference stays finite.
ORTOPS_HD CellBins RoundedBins(Interval box, float scale, int bins, float extra, int limit) {
  const float first = Clamp(Round(box.first * scale), -0x1p40f, 0x1p40f);
  const float last = Clamp(Round(box.last * scale), -0x1p40f, 0x1p40f);
  return {0, first, Greater(last - first + extra, 1.0f) / static_cast<float>(bins), limit};
}

ORTOPS_HD CellBins MaxPoolBins(Interval box, float scale, int bins, int size) {
  return RoundedBins(box, scale, bins, 1, size);
}

ORTOPS_HD CellBins MeanPoolBins(Interval box, float scale, int bins, int size, bool torchvision) {
  if (torchvision) return RoundedBins(box, scale, bins, 0, size - 1);
  const float first = Round(box.first) * scale;
  const float last = (Round(box.last) + 1) * scale;
  return {first, 0, Greater(last - first, 0.1f) / static_cast<float>(bins), size};
}

// A bilinear read. On a cell, or moved onto the map's edge, `high` equals `low` and `fraction` is 0.
struct Sample {
  int low, high;
  float fraction;  // The weight of `high`.
};

// Whether a point is no more than `margin` beyond the first or last cell. NaN is not.
ORTOPS_HD bool Counts(float point, int size, float margin) {
  return size > 0 && point >= -margin && point <= static_cast<float>(size - 1) + margin;
}

ORTOPS_HD Sample SampleAt(float point, int size) {
  const float inside = Clamp(point, 0, static_cast<float>(size - 1));
  const int low = static_cast<int>(inside);
  const float fraction = inside - static_cast<float>(low);
  return {low, low + (fraction > 0), fraction};
}

// The samples of one bin of DeformablePSRoiPool. The mean is over those that count.
struct DeformedSamples {
  static constexpr float kMargin = 0.5f;
  float first, spacing;
  int count;

  ORTOPS_HD float operator[](int sample) const { return first + static_cast<float>(sample) * spacing; }
};

struct DeformedBins {
  float first, length, step, spacing;
  int samples;

  // `shift` is the bin's element of trans times trans_std.
  ORTOPS_HD DeformedSamples Shifted(int bin, float shift) const {
    return {(static_cast<float>(bin) * step + first) + shift * length, spacing, samples};
  }
};

ORTOPS_HD DeformedBins DeformableBins(Interval box, float scale, int bins, int samples) {
  const float first = Round(box.first) * scale - 0.5f;
  const float last = (Round(box.last) + 1) * scale - 0.5f;
  const float length = Greater(last - first, 0.1f);
  const float step = length / static_cast<float>(bins);
  return {first, length, step, step / static_cast<float>(samples), samples};
}

// Which row or column of trans moves a bin. In float32 this is not always bin * parts / bins.
ORTOPS_HD int PartOf(int bin, int bins, int parts) {
  const float part = static_cast<float>(bin) / static_cast<float>(bins) * static_cast<float>(parts);
  return Lesser(static_cast<int>(part), parts - 1);
}

// Which row or column of position-sensitive channels a bin reads.
ORTOPS_HD int GroupOf(int bin, int bins, int groups) {
  const float group = static_cast<float>(bin) * static_cast<float>(groups) / static_cast<float>(bins);
  return Lesser(static_cast<int>(group), groups - 1);
}

// The samples of one bin of RoiAlign. The mean is over all of them, whether they count or not.
struct AlignedSamples {
  static constexpr float kMargin = 1.0f;
  float first, step;
  int count;

  ORTOPS_HD float operator[](int sample) const {
    return first + (static_cast<float>(sample) + 0.5f) * step / static_cast<float>(count);
  }

  ORTOPS_HD bool AllNear() const { return count <= 8 || !(step > 0); }

  // The samples that may count, found by bisection so that a huge box costs no more than the map.
  ORTOPS_HD Span Near(int size) const {
    if (AllNear()) return {0, count};
    const int begin = FirstAbove(-2 * kMargin);
    return {begin, Lesser(FirstAbove(static_cast<float>(size) + kMargin), begin + 2 * size + 2048)};
  }

  ORTOPS_HD int FirstAbove(float bound) const {
    int low = 0, high = count;
    while (low < high) {
      const int middle = low + (high - low) / 2;
      if ((*this)[middle] > bound) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
};

struct AlignedBins {
  float first, step;
  int samples;

  ORTOPS_HD AlignedSamples operator[](int bin) const {
    return {first + static_cast<float>(bin) * step, step, samples};
  }
};

ORTOPS_HD AlignedBins AlignBins(Interval box, float scale, int bins, int sampling_ratio, bool aligned) {
  const float offset = aligned ? 0.5f : 0.0f;
  const float first = box.first * scale - offset;
  const float length = (box.last * scale - offset) - first;
  const float step = (aligned ? length : Greater(length, 1.0f)) / static_cast<float>(bins);
  return {first, step,
          sampling_ratio > 0 ? sampling_ratio : static_cast<int>(Clamp(ceilf(step), 0, 0x1p30f))};
}

// The pyramid level of a box, given the least area of each level after the first.
ORTOPS_HD int LevelOf(Box box, const float* level_areas, int levels, bool pixel_offset) {
  const float width = box.x.last - box.x.first, height = box.y.last - box.y.first;
  const float extra = pixel_offset ? 1.0f : 0.0f;
  const float area = width < 0 || height < 0 ? 0 : (width + extra) * (height + extra);
  int level = 0;
  for (int index = 0; index + 1 < levels; ++index) level += level_areas[index] <= area;
  return level;
}

}  // namespace ortops::roi

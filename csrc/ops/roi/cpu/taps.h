// Every averaging operator as lists of weighted cells.
//
// Averaging is separable: a bin's value is the sum of row weight * column weight * cell. Samples that share
// a cell merge, so 4 x 4 bilinear samples become about 3 x 3 taps. Operators differ only in their lists.
#pragma once

#include "ops/roi/cpu/placed_boxes.h"
#include "ops/roi/cpu/tap_lists.h"

namespace ortops::roi::ORTOPS_ISA {

// One axis of one box.
struct Axis {
  Interval box;
  int bins, size;
  bool vertical;
};

// Each kind of taps gives, for an axis, the most taps of one bin (Capacity) and the lists (Fill).

class CellMeanTaps {
 public:
  template <class Op>
  explicit CellMeanTaps(const Op& op)
      : scale_(op.spatial_scale), torchvision_(op.convention == Op::Convention::kTorchvision) {}

  bool per_bin() const { return false; }
  float Scale(const PlacedBox&) const { return scale_; }
  float MostTaps() const { return FLT_MAX; }
  int Capacity(const PlacedBox&, const Axis& axis) const {
    return static_cast<int>(Clamp(Bins(axis).step + 4, 1, axis.size));
  }

  void Fill(const PlacedBox&, const Axis& axis, TapLists lists) const {
    const CellBins bins = Bins(axis);
    for (int bin = 0; bin < axis.bins; ++bin) {
      const Span cells = bins[bin];
      lists.From(bin).Assign(cells, 1 / static_cast<float>(cells.size()));
    }
  }

 private:
  CellBins Bins(const Axis& axis) const {
    return MeanPoolBins(axis.box, scale_, axis.bins, axis.size, torchvision_);
  }

  float scale_;
  bool torchvision_;
};

struct AlignedTaps {
  const float* scales;  // For each level.
  int sampling_ratio;
  bool aligned;

  bool per_bin() const { return false; }
  float Scale(const PlacedBox& box) const { return scales[box.level]; }
  float MostTaps() const { return sampling_ratio ? 2.0f * sampling_ratio : FLT_MAX; }
  int Capacity(const PlacedBox& box, const Axis& axis) const {
    return static_cast<int>(Clamp(2.0f * Bins(box, axis).samples + 1, 1, axis.size));
  }

  HWY_FLATTEN void Fill(const PlacedBox& box, const Axis& axis, TapLists lists) const {
    const AlignedBins bins = Bins(box, axis);
    for (int first = 0; first < axis.bins; first += kLanes) {
      const int count = Lesser(axis.bins - first, kLanes);
      TapMerger merger(lists.From(first), count, hn::Set(Ints(), bins.samples));
      bins[0].AllNear() ? AddAll(merger, bins, first, axis.size)
                        : AddNear(merger, bins, first, count, axis.size);
      merger.Finish();
    }
  }

  AlignedBins Bins(const PlacedBox& box, const Axis& axis) const {
    return AlignBins(axis.box, Scale(box), axis.bins, sampling_ratio, aligned);
  }

 private:
  // These add the samples of the bins from `first` on, by rising position.
  static void AddAll(TapMerger& merger, const AlignedBins bins, int first, int size) {
    for (int index = 0; index < bins.samples; ++index) {
      const int sample = bins.step < 0 ? bins.samples - 1 - index : index;
      merger.Add({[&](int lane) { return bins[first + lane][sample]; }, size, AlignedSamples::kMargin});
    }
  }

  static void AddNear(TapMerger& merger, const AlignedBins bins, int first, int count, int size) {
    Span near[kLanes] = {};
    int most = 0;
    for (int lane = 0; lane < count; ++lane) {
      near[lane] = bins[first + lane].Near(size);
      most = Greater(most, near[lane].size());
    }
    for (int index = 0; index < most; ++index) {
      const auto point_of = [&](int lane) {
        const float point = bins[first + lane][near[lane].begin + index];
        return index < near[lane].size() ? point : kNaN;
      };
      merger.Add({point_of, size, AlignedSamples::kMargin});
    }
  }
};

}  // namespace ortops::roi::ORTOPS_ISA

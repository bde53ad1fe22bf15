// Every averaging operator as lists of weighted cells.
//
// Averaging is separable: a bin's value is the sum of row weight * column weight * cell. Samples that share
// a cell merge, so 4 x 4 bilinear samples become about 3 x 3 taps. Operators differ only in their lists.
#pragma once

#include "ops/roi/placed_boxes.h"
#include "ops/roi/tap_lists.h"

namespace ortops::ORTOPS_ISA {

// One axis of one box.
struct Axis {
  Interval box;
  int bins, size;
  bool vertical;
};

// Each of the following gives, for an axis, the most taps of one bin (Capacity) and the lists (Fill).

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
    const int size = axis.size;
    for (int first = 0; first < axis.bins; first += kLanes) {
      const int count = Lesser(axis.bins - first, kLanes);
      const auto merge = [&](int samples, const auto& points) {
        TapMerger merger(lists.From(first), count, hn::Set(Ints(), bins.samples));
        for (int index = 0; index < samples; ++index) {
          merger.Add({[&](int lane) { return points(lane, index); }, size, AlignedSamples::kMargin}, false);
        }
        merger.Finish();
      };
      if (bins[0].AllNear()) {
        merge(bins.samples, [&](int lane, int index) {
          return bins[first + lane][bins.step < 0 ? bins.samples - 1 - index : index];
        });
        continue;
      }
      Span near[kLanes] = {};
      int most = 0;
      for (int lane = 0; lane < count; ++lane) {
        near[lane] = bins[first + lane].Near(size);
        most = Greater(most, near[lane].size());
      }
      merge(most, [&](int lane, int index) {
        const float point = bins[first + lane][near[lane].begin + index];
        return index < near[lane].size() ? point : kNaN;
      });
    }
  }

  AlignedBins Bins(const PlacedBox& box, const Axis& axis) const {
    return AlignBins(axis.box, Scale(box), axis.bins, sampling_ratio, aligned);
  }
};

class DeformedTaps {
 public:
  // What the lists are for. A slope is the derivative of the value by a shift along one axis, in cells.
  enum class Use { kValues, kScatter, kSlopesAcross, kSlopesDown };

  template <class Op>
  DeformedTaps(const Op& op, Use use)
      : trans_(op.trans ? op.trans.template as<float>() : nullptr),
        use_(use),
        scale_(op.spatial_scale),
        trans_std_(op.trans_std),
        samples_(op.sample_per_part),
        classes_(op.trans ? op.K2 / 2 : 1),
        parts_(op.part_size[0] * op.part_size[1]),
        rows_(op.pooled_height),
        columns_(op.pooled_width) {
    if (!trans_ || op.R == 0) return;
    const int64_t padded = int64_t{rows_} * columns_ + kLanes;
    for (auto* list : {&bin_rows_, &bin_columns_, &bin_parts_}) list->resize(padded);
    for (int i = 0, bin = 0; i < rows_; ++i) {
      for (int j = 0; j < columns_; ++j, ++bin) {
        bin_rows_[bin] = i;
        bin_columns_[bin] = j;
        bin_parts_[bin] =
            PartOf(i, rows_, op.part_size[0]) * op.part_size[1] + PartOf(j, columns_, op.part_size[1]);
      }
    }
  }

  int64_t classes() const { return classes_; }
  bool per_bin() const { return trans_; }
  float Scale(const PlacedBox&) const { return scale_; }
  float MostTaps() const { return 2.0f * samples_; }
  int Capacity(const PlacedBox&, const Axis& axis) const {
    return static_cast<int>(Clamp(Lesser(MostTaps(), Bins(axis).step + 4), 1, axis.size));
  }

  HWY_FLATTEN void Fill(const PlacedBox& box, const Axis& axis, TapLists lists) const {
    const DeformedBins bins = Bins(axis);
    const int64_t count = trans_ ? int64_t{rows_} * columns_ : axis.bins;
    const int* bin_of = (axis.vertical ? bin_rows_ : bin_columns_).data();
    for (int64_t of_class = 0; of_class < classes_; ++of_class, lists = lists.From(count)) {
      const float* shifts = trans_ ? trans_ + (box.row * classes_ + of_class) * 2 * parts_ : nullptr;
      for (int64_t first = 0; first < count; first += kLanes) {
        float starts[kLanes];
        if (trans_) {
          const float* along = shifts + axis.vertical * parts_;
#pragma GCC unroll 1
          for (int lane = 0; lane < kLanes; ++lane) {
            starts[lane] =
                bins.Shifted(bin_of[first + lane], along[bin_parts_[first + lane]] * trans_std_).first;
          }
        } else {
          for (int lane = 0; lane < kLanes; ++lane) starts[lane] = bins.Shifted(first + lane, 0).first;
        }
        Merge(lists.From(first), Lesser<int64_t>(count - first, kLanes), starts, bins.spacing, axis);
      }
      if (trans_) MarkUnshiftable(box, of_class, axis, lists);
    }
  }

  struct Shift {
    float x, y;
    bool finite() const { return IsFinite(x) && IsFinite(y); }
  };

  // The element of trans that shifts a bin across; the one that shifts it down is parts() further on.
  int64_t PlaceOf(int64_t row, int64_t of_class, int64_t bin) const {
    return (row * classes_ + of_class) * 2 * parts_ + bin_parts_[bin];
  }
  int64_t parts() const { return parts_; }

  Shift ShiftOf(int64_t row, int64_t of_class, int64_t bin) const {
    if (!trans_) return {0, 0};
    const float* shift = trans_ + PlaceOf(row, of_class, bin);
    return {shift[0] * trans_std_, shift[parts_] * trans_std_};
  }

  DeformedBins Bins(const Axis& axis) const { return DeformableBins(axis.box, scale_, axis.bins, samples_); }

 private:
  // `starts` has the first sample of each bin.
  void Merge(TapLists lists, int count, const float* starts, float spacing, const Axis& axis) const {
    const int size = axis.size, samples = samples_;
    const auto at = [&](int index) {
      const auto point = [&](int lane) { return DeformedSamples{starts[lane], spacing, samples}[index]; };
      return LaneSamples(point, size, DeformedSamples::kMargin);
    };
    IntVector counted = hn::Zero(Ints());
    for (int index = 0; index < samples; ++index)
      counted = hn::Sub(counted, hn::VecFromMask(Ints(), at(index).counts));
    const bool slopes = use_ == (axis.vertical ? Use::kSlopesDown : Use::kSlopesAcross);
    TapMerger merger(lists, count, counted);
    for (int index = 0; index < samples; ++index) merger.Add(at(index), slopes);
    merger.Finish();
  }

  // A bin whose shift is not finite gives NaN, and takes no gradient.
  void MarkUnshiftable(const PlacedBox& box, int64_t of_class, const Axis& axis, TapLists lists) const {
    const float* shifts = trans_ + (box.row * classes_ + of_class) * 2 * parts_;
    int faults = 0;
    for (int64_t index = 0; index < 2 * parts_; ++index) faults |= !IsFinite(shifts[index] * trans_std_);
    for (int64_t bin = 0; faults && bin < int64_t{rows_} * columns_; ++bin) {
      if (ShiftOf(box.row, of_class, bin).finite()) continue;
      lists.From(bin).Assign({0, use_ != Use::kScatter && axis.size > 0}, kNaN);
    }
  }

  const float* trans_;
  Use use_;
  float scale_, trans_std_;
  int samples_;
  int64_t classes_, parts_;
  int rows_, columns_;
  std::vector<int> bin_rows_, bin_columns_, bin_parts_;  // For each bin, padded by a vector.
};

}  // namespace ortops::ORTOPS_ISA

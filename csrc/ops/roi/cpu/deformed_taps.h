// The taps of DeformablePSRoiPool, whose offsets give each bin lists of its own.
#pragma once

#include <vector>

#include "ops/roi/cpu/taps.h"

namespace ortops::roi::ORTOPS_ISA {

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
    if (!trans_ || op.R == 0 || op.output_channels == 0) return;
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

  bool per_bin() const { return trans_; }
  float Scale(const PlacedBox&) const { return scale_; }
  float MostTaps() const { return 2.0f * samples_; }
  int Capacity(const PlacedBox&, const Axis& axis) const {
    return static_cast<int>(Clamp(Lesser(MostTaps(), Bins(axis).step + 4), 1, axis.size));
  }

  HWY_FLATTEN void Fill(const PlacedBox& box, const Axis& axis, TapLists lists) const {
    const DeformedBins bins = Bins(axis);
    const int64_t count = trans_ ? int64_t{rows_} * columns_ : axis.bins;
    for (int64_t of_class = 0; of_class < classes_; ++of_class, lists = lists.From(count)) {
      for (int first = 0; first < count; first += kLanes) {
        float starts[kLanes];
        FindStarts(bins, axis.vertical, FirstPlace(box.row, of_class), first, starts);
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
    return FirstPlace(row, of_class) + bin_parts_[bin];
  }
  int64_t parts() const { return parts_; }

  Shift ShiftOf(int64_t row, int64_t of_class, int64_t bin) const {
    if (!trans_) return {0, 0};
    const float* shift = trans_ + PlaceOf(row, of_class, bin);
    return {shift[0] * trans_std_, shift[parts_] * trans_std_};
  }

  DeformedBins Bins(const Axis& axis) const { return DeformableBins(axis.box, scale_, axis.bins, samples_); }

 private:
  int64_t FirstPlace(int64_t row, int64_t of_class) const { return (row * classes_ + of_class) * 2 * parts_; }

  // Where the first sample lies, for the kLanes lists from `first` on.
  void FindStarts(const DeformedBins bins, bool vertical, int64_t first_place, int first,
                  float* starts) const {
    if (!trans_) {
      for (int lane = 0; lane < kLanes; ++lane) starts[lane] = bins.Shifted(first + lane, 0).first;
      return;
    }
    const float* shifts = trans_ + first_place + vertical * parts_;
    const int *along = (vertical ? bin_rows_ : bin_columns_).data() + first,
              *parts = bin_parts_.data() + first;
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane)
      starts[lane] = bins.Shifted(along[lane], shifts[parts[lane]] * trans_std_).first;
  }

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
    const float* shifts = trans_ + FirstPlace(box.row, of_class);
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

}  // namespace ortops::roi::ORTOPS_ISA

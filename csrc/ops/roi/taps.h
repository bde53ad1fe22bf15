// Every averaging operator as lists of weighted cells.
//
// Averaging is separable: a bin's value is the sum of row weight * column weight * cell. Samples that share
// a cell merge, so 4 x 4 bilinear samples become about 3 x 3 taps. Operators differ only in their lists.
#pragma once

#include "ops/roi/schedule.h"

namespace ortops::ORTOPS_ISA {

struct Tap {
  int cell;
  float weight;
};

// Taps by rising cell, in `capacity + 1` entries of a table. The first entry holds their number.
class TapList {
 public:
  TapList(Tap* entries, int capacity) : entries_(entries), capacity_(capacity) {}

  void Assign(Span cells, float weight) {
    const int count = entries_->cell = Lesser(cells.size(), capacity_);
    for (int index = 0; index < count; ++index) entries_[1 + index] = {cells.begin + index, weight};
  }
  void Clear() { Assign({0, 0}, 0); }
  void Poison(int size) { Assign({0, Lesser(size, 1)}, kNaN); }

  // Takes the samples `which` that count, each with a weight of 1, or their slopes. Returns how many counted.
  template <bool kSlopes = false, class Samples>
  int AssignSamples(const Samples& samples, Span which, int size) {
    const bool falling = samples[which.end - 1] < samples[which.begin];
    int count = 0, counted = 0;
    for (int index = 0; index < which.size(); ++index) {
      const float point = samples[falling ? which.end - 1 - index : which.begin + index];
      if (!Counts(point, size, Samples::kMargin)) continue;
      ++counted;
      const Sample sample = SampleAt(point, size);
      if (!kSlopes || sample.high > sample.low) Add(count, sample.low, kSlopes ? -1 : 1 - sample.fraction);
      if (sample.high > sample.low) Add(count, sample.high, kSlopes ? 1 : sample.fraction);
    }
    entries_->cell = count;
    return counted;
  }

  void Divide(int divisor) {
    const float factor = 1 / static_cast<float>(Greater(divisor, 1));
    for (int index = 1; index <= entries_->cell; ++index) entries_[index].weight *= factor;
  }

 private:
  // As samples rise, only the last two taps can be met again.
  void Add(int& count, int cell, float weight) {
    if (count > 0 && cell <= entries_[count].cell) {
      entries_[count - (cell < entries_[count].cell)].weight += weight;
    } else if (count < capacity_) {
      entries_[++count] = {cell, weight};
    }
  }

  Tap* entries_;
  int capacity_;
};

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

  template <class Lists>
  void Fill(const PlacedBox&, const Axis& axis, const Lists& lists) const {
    const CellBins bins = Bins(axis);
    for (int bin = 0; bin < axis.bins; ++bin) {
      const Span cells = bins[bin];
      lists(bin).Assign(cells, 1 / static_cast<float>(cells.size()));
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

  template <class Lists>
  void Fill(const PlacedBox& box, const Axis& axis, const Lists& lists) const {
    const AlignedBins bins = Bins(box, axis);
    for (int bin = 0; bin < axis.bins; ++bin) {
      TapList list = lists(bin);
      list.AssignSamples(bins[bin], bins[bin].Near(axis.size), axis.size);
      list.Divide(bins.samples);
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
    for (int i = 0; i < rows_; ++i) part_rows_.push_back(PartOf(i, rows_, op.part_size[0]) * op.part_size[1]);
    for (int j = 0; j < columns_; ++j) part_columns_.push_back(PartOf(j, columns_, op.part_size[1]));
  }

  int64_t classes() const { return classes_; }
  bool per_bin() const { return trans_; }
  float Scale(const PlacedBox&) const { return scale_; }
  float MostTaps() const { return 2.0f * samples_; }
  int Capacity(const PlacedBox&, const Axis& axis) const {
    return static_cast<int>(Clamp(Lesser(MostTaps(), Bins(axis).step + 4), 1, axis.size));
  }

  template <class Lists>
  void Fill(const PlacedBox& box, const Axis& axis, const Lists& lists) const {
    const DeformedBins bins = Bins(axis);
    if (!trans_) {
      for (int bin = 0; bin < axis.bins; ++bin) Assign(lists(bin), bins.Shifted(bin, 0), axis);
      return;
    }
    for (int64_t of_class = 0, index = 0; of_class < classes_; ++of_class) {
      for (int i = 0; i < rows_; ++i) {
        for (int j = 0; j < columns_; ++j, ++index) {
          const Shift shift = ShiftOf(box.row, of_class, i, j);
          if (shift.finite()) {
            Assign(lists(index), axis.vertical ? bins.Shifted(i, shift.y) : bins.Shifted(j, shift.x), axis);
          } else {
            lists(index).Poison(use_ == Use::kScatter ? 0 : axis.size);
          }
        }
      }
    }
  }

  struct Shift {
    float x, y;
    bool finite() const { return IsFinite(x) && IsFinite(y); }
  };

  // The element of trans that shifts a bin across; the one that shifts it down is parts() further on.
  int64_t PlaceOf(int64_t row, int64_t of_class, int i, int j) const {
    return (row * classes_ + of_class) * 2 * parts_ + part_rows_[i] + part_columns_[j];
  }
  int64_t parts() const { return parts_; }

  Shift ShiftOf(int64_t row, int64_t of_class, int i, int j) const {
    if (!trans_) return {0, 0};
    const float* shift = trans_ + PlaceOf(row, of_class, i, j);
    return {shift[0] * trans_std_, shift[parts_] * trans_std_};
  }

  DeformedBins Bins(const Axis& axis) const { return DeformableBins(axis.box, scale_, axis.bins, samples_); }

 private:
  void Assign(TapList list, const DeformedSamples& samples, const Axis& axis) const {
    const bool slopes = use_ == (axis.vertical ? Use::kSlopesDown : Use::kSlopesAcross);
    list.Divide(slopes ? list.AssignSamples<true>(samples, {0, samples_}, axis.size)
                       : list.AssignSamples<false>(samples, {0, samples_}, axis.size));
  }

  const float* trans_;
  Use use_;
  float scale_, trans_std_;
  int samples_;
  int64_t classes_, parts_;
  int rows_, columns_;
  std::vector<int> part_rows_, part_columns_;
};

}  // namespace ortops::ORTOPS_ISA

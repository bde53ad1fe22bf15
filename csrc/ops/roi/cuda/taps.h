// Every averaging operator as a sampler: for one side of a bin, it gives a cursor over weighted cells.
#pragma once

#include "ops/roi/cuda/tiles.h"

namespace ortops::roi::cuda {

struct alignas(8) WeightedCell {
  int cell;
  float weight;
};

struct SlopedCell {
  int cell;
  float weight;
  float slope;  // The derivative of the weight by a shift of one cell.

  __device__ operator WeightedCell() const { return {cell, weight}; }
};

// Whole cells of equal weight.
struct CellCursor {
  Span cells;
  float weight;

  __device__ bool defined() const { return true; }
  __device__ bool Next(SlopedCell& tap) {
    tap = {cells.begin, weight, 0};
    return cells.begin++ < cells.end;
  }
};

// Bilinear samples. Neighbours that share a cell merge, so 4 x 4 samples become about 3 x 3 taps.
template <class Samples>
struct SampleCursor {
  Samples samples;
  Span left;  // The samples that count and have not been read.
  int size;
  float weight;      // Of one sample, or NaN if the bin has no value.
  SlopedCell carry;  // What the last tap's samples owe to the next cell.

  // Samples move one way, so those that count lie together.
  static __device__ Span Counted(const Samples& samples, Span which, int size) {
    while (which.size() > 0 && !Counts(samples[which.begin], size, Samples::kMargin)) ++which.begin;
    while (which.size() > 0 && !Counts(samples[which.end - 1], size, Samples::kMargin)) --which.end;
    return which;
  }

  __device__ bool defined() const { return weight == weight; }

  __device__ bool Next(SlopedCell& tap) {
    tap = carry;
    carry = {};
    bool started = tap.weight > 0;
    for (; left.size() > 0; ++left.begin, started = true) {
      const Sample sample = SampleAt(samples[left.begin], size);
      if (started && sample.low != tap.cell) break;
      const float slope = sample.high > sample.low ? 1.0f : 0.0f;
      tap = {sample.low, tap.weight + (1 - sample.fraction), tap.slope - slope};
      carry = {sample.low + 1, carry.weight + sample.fraction, carry.slope + slope};
    }
    tap.weight *= weight;
    tap.slope *= weight;
    return started;
  }
};

struct CellSampler {
  using Cursor = CellCursor;
  bool torchvision;

  __device__ Cursor operator()(const Tile&, const Side& side) const {
    const Span cells = MeanPoolBins(side.box, side.scale, side.bins, side.size, torchvision)[side.bin];
    return {cells, 1 / static_cast<float>(cells.size())};
  }
};

struct AlignedSampler {
  using Cursor = SampleCursor<AlignedSamples>;
  int sampling_ratio;
  bool aligned;
  bool needs_samples;  // Whether a box without extent, and so without samples, gives NaN instead of 0.

  __device__ Cursor operator()(const Tile&, const Side& side) const {
    const AlignedSamples samples =
        AlignBins(side.box, side.scale, side.bins, sampling_ratio, aligned)[side.bin];
    const bool undefined = needs_samples && samples.count == 0 && samples.step > -1;
    return {samples, Cursor::Counted(samples, samples.Near(side.size), side.size), side.size,
            undefined ? NAN : 1 / static_cast<float>(samples.count), SlopedCell{}};
  }
};

struct DeformedSampler {
  using Cursor = SampleCursor<DeformedSamples>;
  AnyFloats trans;
  int samples, part_rows, part_columns, rows, columns;
  int64_t classes;
  float trans_std;

  __device__ int parts() const { return part_rows * part_columns; }

  // The first of a tile's shifts across. Those down follow them.
  __device__ int64_t FirstShift(const Tile& tile) const {
    return (tile.row * classes + tile.of_class) * 2 * parts();
  }
  __device__ int64_t ShiftIndex(const Tile& tile, int i, int j, bool vertical) const {
    const int part = PartOf(i, rows, part_rows) * part_columns + PartOf(j, columns, part_columns);
    return FirstShift(tile) + (vertical * parts() + part);
  }

  __device__ Cursor operator()(const Tile& tile, const Side& side) const {
    const float shift = trans.data ? trans[ShiftIndex(tile, side.i, side.j, side.vertical)] * trans_std : 0;
    const DeformedSamples moved =
        DeformableBins(side.box, side.scale, side.bins, samples).Shifted(side.bin, shift);
    const Span counted = Cursor::Counted(moved, {0, samples}, side.size);
    return {moved, counted, side.size, IsFinite(shift) ? 1 / static_cast<float>(counted.size()) : NAN,
            SlopedCell{}};
  }
};

// One side of a bin in shared memory: its taps if they are few, and the cursor that makes them in any case.
template <class Cursor, class Tap>
struct TapAxis {
  static constexpr int kRoom = 8;
  Tap taps[kRoom];
  int count;
  Cursor cursor;

  __device__ void Assign(Cursor fresh) {
    cursor = fresh;
    int found = 0;
    for (SlopedCell tap; found <= kRoom && fresh.Next(tap); ++found) {
      if (found < kRoom) taps[found] = tap;
    }
    count = found;
  }
};

template <class Axis>
__device__ __forceinline__ bool IsDefined(const Bin<Axis>& bin) {
  return bin.rows.cursor.defined() && bin.columns.cursor.defined();
}

// Calls visit(row, column) for each pair of taps, and end_row(row) after those of one row.
template <class Cursor, class Tap, class Visit, class EndRow>
__device__ __forceinline__ void ForEachTap(const Bin<TapAxis<Cursor, Tap>>& bin, const Visit& visit,
                                           const EndRow& end_row) {
  const int rows = bin.rows.count, columns = bin.columns.count;
  if (Greater(rows, columns) <= TapAxis<Cursor, Tap>::kRoom) {
#pragma unroll 1
    for (int i = 0; i < rows; ++i) {
      const Tap row = bin.rows.taps[i];
#pragma unroll 4
      for (int j = 0; j < columns; ++j) visit(row, bin.columns.taps[j]);
      end_row(row);
    }
    return;
  }
  Cursor down = bin.rows.cursor;
  for (SlopedCell row; down.Next(row);) {
    Cursor across = bin.columns.cursor;
    for (SlopedCell column; across.Next(column);) visit(row, column);
    end_row(row);
  }
}

}  // namespace ortops::roi::cuda

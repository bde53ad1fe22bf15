// The one engine behind every operator that averages over bins, and behind their gradients.
#pragma once

#include <variant>

#include "core/context.h"
#include "ops/roi/cpu/deformed_taps.h"
#include "ops/roi/cpu/schedule.h"

namespace ortops::roi::ORTOPS_ISA {

// A variant, not a template parameter, so that the engine is compiled once.
using Taps = std::variant<CellMeanTaps, AlignedTaps, DeformedTaps>;

template <class Op>
Grid PositionSensitiveGrid(const Op& op) {
  return GridOf(op, op.output_channels, op.pooled_height, op.pooled_width);
}

// Writes the rows of `y` whose boxes are finite.
void Average(const Taps& taps, const Grid& grid, const PlacedBoxes& boxes, const Tensor* levels, float* y,
             Context& context);

// Average on channels-last levels, without groups of bins. `y` is channels-last too, unless `to_planes`.
void AverageNhwc(const Taps& taps, const Grid& grid, const PlacedBoxes& boxes, const Tensor* levels, float* y,
                 bool to_planes, Context& context);

// The transpose of Average. It writes all of `dx`.
void Spread(const Taps& taps, const Grid& grid, const PlacedBoxes& boxes, const Tensor& dy, const Tensor& dx,
            Context& context);

}  // namespace ortops::roi::ORTOPS_ISA

// NhwcConvTranspose. The outputs that are a whole number of strides apart, a phase, all take the same taps.
// So each phase is an ordinary convolution, and no zero between the inputs is ever multiplied.
#include "ops/convolution/cpu/direct.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

Filters TransposedFilters(const NhwcConvTranspose& op) {
  const Dims& shape = op.w.shape;
  const int64_t taps = shape.Product(2, 4);
  return {op.w, op.w_scale, op.group, shape[1], shape[0] / op.group, taps, taps, shape.Product(1, 4)};
}

std::vector<Walk> PhasesOf(const Axis& axis) {
  std::vector<Walk> phases;
  for (int64_t first = 0; first < Lesser(axis.stride, axis.outputs); ++first) {
    Walk phase{CeilDiv(axis.outputs - first, axis.stride), 1, axis.stride, first, {}};
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const int64_t distance = first + axis.pad - tap * axis.dilation;
      if (distance % axis.stride == 0) phase.taps.push_back({distance / axis.stride, tap});
    }
    phases.push_back(std::move(phase));
  }
  return phases;
}

}  // namespace

void Prepare(NhwcConvTranspose& op) {
  if (op.w.data) op.prepared = PackedWeights::OfConstants(TransposedFilters(op));
}

void Run(const NhwcConvTranspose& op, Context& context) {
  if (op.y.size() == 0) return;
  const auto [maps, window] = GeometryOf(op);
  const auto weights = PackedWeights::ForRun(op.prepared, TransposedFilters(op));
  const Results results(op, window);
  const Input input(context, maps, {});
  const std::vector<Walk> column_phases = PhasesOf(window.columns);
  for (const Walk& down : PhasesOf(window.rows)) {
    for (const Walk& across : column_phases) {
      ConvolveDirectly(context, input, window, down, across, 1, *weights, results);
    }
  }
}

}  // namespace ortops::convolution::ORTOPS_ISA

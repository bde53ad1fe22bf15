// NhwcConv2d: the choice of an algorithm.
#include "ops/convolution/cpu/depthwise.h"
#include "ops/convolution/cpu/direct.h"
#include "ops/convolution/cpu/winograd.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

// With fewer channels, as in a network's first layer, a pointer for each tap would cost more than the tap.
constexpr int64_t kFewChannels = 8;

PackedWeights::Form FormOf(const Filters& filters) {
  return filters.is_depthwise() ? PackedWeights::Form::kDepthwise : PackedWeights::Form::kPanels;
}

// Pads a copy of the input at the sides, so that the taps of each row lie side by side behind one pointer.
void ConvolveFewChannels(Context& context, const Geometry& geometry, Input::Copying copying,
                         const PackedWeights& weights, const Results& results) {
  const Axis& columns = geometry.window.columns;
  copying.always = true;
  copying.left = columns.pad;
  copying.right = Greater<int64_t>(columns.Span(columns.outputs) - columns.pad - geometry.input.width, 0);
  copying.pixels_per_pointer = columns.taps;
  const Walk across{columns.outputs, columns.stride, 1, 0, {{0, 0}}};
  ConvolveDirectly(context, Input(context, geometry.input, copying), geometry.window,
                   Walk::Along(geometry.window.rows), across, columns.taps, weights, results);
}

}  // namespace

void Prepare(NhwcConv2d& op) {
  if (op.w.data) op.prepared = PackedWeights::OfConstants(FiltersOf(op), FormOf(FiltersOf(op)));
}

void Run(const NhwcConv2d& op, Context& context) {
  if (op.y.size() == 0) return;
  const Geometry geometry = GeometryOf(op);
  const Window& window = geometry.window;
  const Filters filters = FiltersOf(op);
  const auto weights = PackedWeights::ForRun(op.prepared, filters, FormOf(filters));
  const Results results(op, window);
  Input::Copying copying;
  copying.scale = op.scale.as<float>();
  if (filters.is_depthwise()) {
    return ConvolveDepthwise(context, Input(context, geometry.input, copying), window, *weights, results);
  }
  if (op.group == 1 && op.C < kFewChannels && op.KW > 1 && window.columns.dilation == 1) {
    return ConvolveFewChannels(context, geometry, copying, *weights, results);
  }
  if (const Scheme* scheme = ChooseScheme(geometry, *weights)) {
    const auto& sources = geometry.input.sources;
    copying.always = std::any_of(sources.begin(), sources.end() - 1,
                                 [](const Source& source) { return source.channels % kLanes != 0; });
    return ConvolveByWinograd(context, *scheme, Input(context, geometry.input, copying), window, *weights,
                              results);
  }
  copying.always = op.group > 1 && op.x.size() > 1;  // A group's channels must lie behind one pointer.
  const Input input(context, geometry.input, copying);
  ConvolveDirectly(context, input, window, Walk::Along(window.rows), Walk::Along(window.columns), 1, *weights,
                   results);
}

}  // namespace ortops::convolution::ORTOPS_ISA

// The direct algorithm: each output pixel is a row of the product, with a pointer for each tap and source.
#pragma once

#include "ops/convolution/cpu/blocks.h"
#include "ops/convolution/cpu/input.h"

namespace ortops::convolution::ORTOPS_ISA {

// How a convolution, or one phase of a transposed one, walks along an axis. At its step i it reads the inputs
// `i * input_step + tap.shift`, and makes the output `i * output_step + first_output`.
struct Walk {
  struct Tap {
    int64_t shift, index;
  };

  // The walk of an ordinary convolution.
  static Walk Along(const Axis& axis);

  int64_t steps, input_step, output_step, first_output;
  std::vector<Tap> taps;
};

// Each tap of `across` reads `pixels_per_tap` neighbours, which the input must then hold side by side.
void ConvolveDirectly(Context& context, const Input& input, const Window& window, const Walk& down,
                      const Walk& across, int64_t pixels_per_tap, const PackedWeights& weights,
                      const Results& results);

}  // namespace ortops::convolution::ORTOPS_ISA

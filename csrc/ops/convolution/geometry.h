// What a node reads and where its window lies. The shape rules and the kernels share it.
#pragma once

#include "generated/convolution.h"

namespace ortops::convolution {

// Some channels of a tensor, with each row and column repeated `upsampling` times.
struct Source {
  const float* data;  // The tensor's start.
  int64_t height, width, all_channels;
  int64_t first_channel, channels;
  int64_t upsampling;
};

// The input of a convolution: its sources, joined along the channels.
struct Maps {
  int64_t images, height, width, channels;
  bool channels_first;
  std::vector<Source> sources;
};

struct Axis {
  int64_t taps, stride, dilation;
  int64_t pad;  // Before the first row or column.
  int64_t outputs;

  int64_t extent() const { return (taps - 1) * dilation + 1; }
  // How many inputs, padding included, lie under `count` neighbouring outputs.
  int64_t Span(int64_t count) const { return (count - 1) * stride + extent(); }
};

struct Window {
  Axis rows, columns;

  int64_t taps() const { return rows.taps * columns.taps; }
  int64_t pixels() const { return rows.outputs * columns.outputs; }
};

struct Geometry {
  Maps input;
  Window window;
};

// These throw where the shapes do not fit each other.
Geometry GeometryOf(const NhwcConv2d& op);
Geometry GeometryOf(const NhwcConvTranspose& op);
Geometry GeometryOf(const NhwcDeformConv& op);

}  // namespace ortops::convolution

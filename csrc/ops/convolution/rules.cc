// The shape rules of the convolutions. ortops/shapes/convolution.py has the same on symbolic sizes.
#include "core/checks.h"
#include "core/host_device.h"
#include "ops/convolution/sources.h"

namespace ortops::convolution {
namespace {

template <class Op>
bool IsChannelsFirst(const Op& op) {
  return op.x_layout == Op::XLayout::kNchw;
}

template <class Op>
Maps InputOf(const Op& op, std::vector<Source> sources, int64_t channels) {
  Maps input = Join(op.N, std::move(sources), IsChannelsFirst(op));
  if (input.channels != channels) Refuse("x", Text(channels, " channels, as w has"), input.channels);
  return input;
}

template <class Op>
Axis AxisOf(const Op& op, int axis) {
  return {axis == 0 ? op.KH : op.KW, op.strides[axis], op.dilations[axis], op.pads[axis], 0};
}

template <class Op>
Axis PaddedAxis(const Op& op, int axis, int64_t size) {
  Axis result = AxisOf(op, axis);
  const int64_t room = size + op.pads[axis] + op.pads[axis + 2] - result.extent();
  if (room < 0) Refuse("x", "maps that with their padding are as large as the kernel", "a side of ", size);
  result.outputs = room / result.stride + 1;
  return result;
}

Axis SlidingAxis(const NhwcConv2d& op, int axis, int64_t size) {
  if (op.auto_pad == NhwcConv2d::AutoPad::kNotset) return PaddedAxis(op, axis, size);
  Axis result = AxisOf(op, axis);
  result.outputs = CeilDiv(size, result.stride);
  const int64_t padding = std::max<int64_t>(result.Span(result.outputs) - size, 0);
  result.pad = (padding + (op.auto_pad == NhwcConv2d::AutoPad::kSameLower)) / 2;
  return result;
}

Axis TransposedAxis(const NhwcConvTranspose& op, int axis, int64_t size) {
  Axis result = AxisOf(op, axis);
  result.outputs = result.Span(size) + op.output_padding[axis] - op.pads[axis] - op.pads[axis + 2];
  if (result.outputs < 0) Refuse("pads", "no more than the result has", op.pads);
  return result;
}

template <class Op>
Dims ResultShape(const Op& op, int64_t channels) {
  const Window window = GeometryOf(op).window;
  const int64_t height = window.rows.outputs, width = window.columns.outputs;
  if (op.residual) {
    const Dims& shape = op.residual.shape;
    if (op.resize_residual ? shape[1] < 1 || shape[2] < 1 : shape[1] != height || shape[2] != width) {
      Refuse("residual", op.resize_residual ? "a pixel" : Text("maps of size ", Dims{height, width}),
             op.residual);
    }
    if (shape[3] - op.residual_offset < channels) {
      Refuse("residual", Text(channels, " channels from residual_offset on"), op.residual);
    }
  }
  if (op.y_layout == Op::YLayout::kNchw) return {op.N, channels, height, width};
  return {op.N, height, width, channels};
}

}  // namespace

Geometry GeometryOf(const NhwcConv2d& op) {
  Maps input = InputOf(op, SourcesOf(op, IsChannelsFirst(op)), op.C * op.group);
  const Window window{SlidingAxis(op, 0, input.height), SlidingAxis(op, 1, input.width)};
  return {std::move(input), window};
}

Geometry GeometryOf(const NhwcConvTranspose& op) {
  Maps input = InputOf(op, {WholeOf(op.x, IsChannelsFirst(op))}, op.C);
  const Window window{TransposedAxis(op, 0, input.height), TransposedAxis(op, 1, input.width)};
  return {std::move(input), window};
}

Geometry GeometryOf(const NhwcDeformConv& op) {
  Maps input = InputOf(op, {WholeOf(op.x, IsChannelsFirst(op))}, op.C * op.group);
  const Window window{PaddedAxis(op, 0, input.height), PaddedAxis(op, 1, input.width)};
  if (window.rows.outputs != op.H || window.columns.outputs != op.W) {
    Refuse("offset", Text("maps of size ", Dims{window.rows.outputs, window.columns.outputs}), op.offset);
  }
  return {std::move(input), window};
}

void NhwcConv2d::ApplyShapeRule() { y.shape = ResultShape(*this, M); }

void NhwcConvTranspose::ApplyShapeRule() { y.shape = ResultShape(*this, M * group); }

void NhwcDeformConv::ApplyShapeRule() { y.shape = ResultShape(*this, M); }

void FusedLinear::ApplyShapeRule() {
  const int64_t depth = transposed ? B : A;
  if (S.empty() || S[S.size() - 1] != depth) Refuse("x", Text("a last axis of size ", depth), x);
  y.shape = S;
  y.shape[S.size() - 1] = transposed ? A : B;
  if (residual && !std::equal(Y.begin(), Y.end(), y.shape.begin(), y.shape.end())) {
    Refuse("residual", Text("the shape of y, ", y.shape), residual);
  }
}

}  // namespace ortops::convolution

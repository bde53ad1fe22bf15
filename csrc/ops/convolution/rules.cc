// The shape rules of the convolutions. ortops/shapes/convolution.py has the same on symbolic sizes.
#include "core/checks.h"
#include "core/host_device.h"
#include "ops/convolution/geometry.h"

namespace ortops::convolution {
namespace {

// An empty tensor may claim any size. This keeps the arithmetic on sizes from overflowing.
constexpr int64_t kLongestAxis = int64_t{1} << 31;

template <class Op>
Source WholeOf(const Op& op, const Tensor& x) {
  if (*std::max_element(x.shape.begin(), x.shape.end()) > kLongestAxis)
    Refuse("x", "sizes of at most 2^31", x);
  const bool channels_first = op.x_layout == Op::XLayout::kNchw;
  const int64_t channels = x.shape[channels_first ? 1 : 3];
  return {x.as<float>(), x.shape[1 + channels_first], x.shape[2 + channels_first], channels, 0, channels, 1};
}

template <class Op>
Maps Join(const Op& op, std::vector<Source> sources, int64_t expected_channels) {
  const int64_t height = sources[0].height * sources[0].upsampling;
  const int64_t width = sources[0].width * sources[0].upsampling;
  int64_t channels = 0;
  for (const Source& each : sources) {
    const Dims size{each.height * each.upsampling, each.width * each.upsampling};
    if (size[0] != height || size[1] != width) Refuse("x", Text("maps of size ", Dims{height, width}), size);
    channels += each.channels;
  }
  if (channels != expected_channels) Refuse("x", Text(expected_channels, " channels, as w has"), channels);
  return {op.N, height, width, channels, op.x_layout == Op::XLayout::kNchw, std::move(sources)};
}

std::vector<Source> SourcesOf(const NhwcConv2d& op) {
  const auto entry = [&](const char* name, const Dims& list, size_t index, int64_t absent) {
    if (list.empty()) return absent;
    if (list.size() != static_cast<int>(op.x.size())) Refuse(name, "an entry for each of x, or none", list);
    return list[index];
  };
  std::vector<Source> sources;
  for (size_t index = 0; index < op.x.size(); ++index) {
    if (!op.x[index]) Refuse("x", "a tensor", "nothing");
    Source source = WholeOf(op, op.x[index]);
    source.first_channel = entry("x_offsets", op.x_offsets, index, 0);
    const int64_t rest = source.all_channels - source.first_channel;
    source.channels = entry("x_channels", op.x_channels, index, std::max<int64_t>(rest, 0));
    source.upsampling = entry("x_upsampling", op.x_upsampling, index, 1);
    if (source.channels > rest) {
      Refuse("x", Text("at least ", source.first_channel + source.channels, " channels"), op.x[index]);
    }
    sources.push_back(source);
  }
  return sources;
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
  Maps input = Join(op, SourcesOf(op), op.C * op.group);
  const Window window{SlidingAxis(op, 0, input.height), SlidingAxis(op, 1, input.width)};
  return {std::move(input), window};
}

Geometry GeometryOf(const NhwcConvTranspose& op) {
  Maps input = Join(op, {WholeOf(op, op.x)}, op.C);
  const Window window{TransposedAxis(op, 0, input.height), TransposedAxis(op, 1, input.width)};
  return {std::move(input), window};
}

Geometry GeometryOf(const NhwcDeformConv& op) {
  Maps input = Join(op, {WholeOf(op, op.x)}, op.C * op.group);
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

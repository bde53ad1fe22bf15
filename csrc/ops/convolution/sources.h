// The input that a node's `x` and its `x_` attributes describe. These throw where the shapes do not fit.
#pragma once

#include "core/checks.h"
#include "ops/convolution/geometry.h"

namespace ortops::convolution {

// An empty tensor may claim any size. This keeps the arithmetic on sizes from overflowing.
constexpr int64_t kLongestAxis = int64_t{1} << 31;

inline Source WholeOf(const Tensor& x, bool channels_first) {
  if (*std::max_element(x.shape.begin(), x.shape.end()) > kLongestAxis)
    Refuse("x", "sizes of at most 2^31", x);
  const int64_t channels = x.shape[channels_first ? 1 : 3];
  return {x.as<float>(), x.shape[1 + channels_first], x.shape[2 + channels_first], channels, 0, channels, 1};
}

inline Maps Join(int64_t images, std::vector<Source> sources, bool channels_first) {
  const int64_t height = sources[0].height * sources[0].upsampling;
  const int64_t width = sources[0].width * sources[0].upsampling;
  int64_t channels = 0;
  for (const Source& each : sources) {
    const Dims size{each.height * each.upsampling, each.width * each.upsampling};
    if (size[0] != height || size[1] != width) Refuse("x", Text("maps of size ", Dims{height, width}), size);
    channels += each.channels;
  }
  return {images, height, width, channels, channels_first, std::move(sources)};
}

template <class Op>
std::vector<Source> SourcesOf(const Op& op, bool channels_first) {
  const auto entry = [&](const char* name, const Dims& list, size_t index, int64_t absent) {
    if (list.empty()) return absent;
    if (list.size() != static_cast<int>(op.x.size())) Refuse(name, "an entry for each of x, or none", list);
    return list[index];
  };
  std::vector<Source> sources;
  for (size_t index = 0; index < op.x.size(); ++index) {
    if (!op.x[index]) Refuse("x", "a tensor", "nothing");
    Source source = WholeOf(op.x[index], channels_first);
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

}  // namespace ortops::convolution

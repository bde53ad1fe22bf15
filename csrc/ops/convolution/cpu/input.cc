#include "ops/convolution/cpu/input.h"

#include "cpu/parallel.h"
#include "cpu/transpose.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

constexpr int64_t kFloatsPerTask = 1 << 15;

void InterleaveThree(const float* from, int64_t plane, int64_t width, float* to) {
  const Floats d;
  int64_t x = 0;
  for (; x + kLanes <= width; x += kLanes) {
    hn::StoreInterleaved3(hn::LoadU(d, from + x), hn::LoadU(d, from + plane + x),
                          hn::LoadU(d, from + 2 * plane + x), d, to + 3 * x);
  }
  TransposeMatrix(from + x, plane, to + 3 * x, 3, 3, width - x);
}

// Copies a row of a channels-first source to pixels that are `stride` apart.
void CopyPlanes(const Source& source, int64_t image, int64_t y, float* to, int64_t stride) {
  const int64_t plane = source.height * source.width, repeats = source.upsampling;
  const float* from =
      source.data + (image * source.all_channels + source.first_channel) * plane + y / repeats * source.width;
  if (source.channels == 3 && stride == 3 && repeats == 1)
    return InterleaveThree(from, plane, source.width, to);
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    TransposeMatrix(from, plane, to + repeat * stride, repeats * stride, source.channels, source.width);
  }
}

const float* RowOf(const Source& source, int64_t image, int64_t y) {
  const int64_t row = image * source.height + (source.upsampling == 1 ? y : y / source.upsampling);
  return source.data + row * source.width * source.all_channels + source.first_channel;
}

void CopyPixels(const Source& source, int64_t image, int64_t y, float* to, int64_t stride) {
  const float* from = RowOf(source, image, y);
  for (int64_t x = 0; x < source.width; ++x, from += source.all_channels) {
    for (int64_t repeat = 0; repeat < source.upsampling; ++repeat, to += stride) {
      ForEachVector(source.channels,
                    [&](int64_t at, auto lanes) { lanes.Store(lanes.Load(from + at), to + at); });
    }
  }
}

}  // namespace

Input::Input(Context& context, Maps maps, const Copying& copying)
    : maps_(std::move(maps)), zeros_(context, maps_.channels * copying.pixels_per_pointer + 1) {
  auto& sources = maps_.sources;
  sources.erase(
      std::remove_if(sources.begin(), sources.end(), [](const Source& each) { return !each.channels; }),
      sources.end());
  std::fill_n(zeros_.data(), maps_.channels * copying.pixels_per_pointer, 0.0f);
  if (!(copying.always || copying.scale || maps_.channels_first) || sources.empty()) return;

  const int64_t channels = maps_.channels, width = copying.left + maps_.width + copying.right;
  const int64_t rows = maps_.images * maps_.height, row_size = width * channels;
  float* const copy = copy_.emplace(context, rows * row_size).data();
  if (row_size > 0) {
    ParallelRanges(context, rows, CeilDiv(kFloatsPerTask, row_size), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        float* pixels = std::fill_n(copy + row * row_size, copying.left * channels, 0.0f);
        if (maps_.width > 0) CopyRow(row / maps_.height, row % maps_.height, copying.scale, pixels);
        std::fill_n(pixels + maps_.width * channels, copying.right * channels, 0.0f);
      }
    });
  }
  maps_.width = width;
  maps_.channels_first = false;
  sources = {{copy, maps_.height, width, channels, 0, channels, 1}};
}

void Input::CopyRow(int64_t image, int64_t y, const float* scale, float* to) const {
  const int64_t channels = maps_.channels;
  float* part = to;
  for (const Source& source : maps_.sources) {
    (maps_.channels_first ? CopyPlanes : CopyPixels)(source, image, y, part, channels);
    part += source.channels;
  }
  if (!scale) return;
  scale += image * channels;
  for (int64_t x = 0; x < maps_.width; ++x, to += channels) {
    ForEachVector(channels, [&](int64_t at, auto lanes) {
      lanes.Store(hn::Mul(lanes.Load(to + at), lanes.Load(scale + at)), to + at);
    });
  }
}

void Input::Point(const Source& source, const Line& line, const float** pointers) const {
  const int64_t x = line.x, step = line.step, stride = source.all_channels;
  int64_t begin = 0, end = line.y < 0 || line.y >= maps_.height ? 0 : line.count;
  while (begin < end && x + begin * step < 0) ++begin;
  while (begin < end && x + (end - 1) * step >= maps_.width) --end;
  std::fill(pointers, pointers + begin, zeros());
  std::fill(pointers + end, pointers + line.count, zeros());
  if (begin == end) return;
  const float* row = RowOf(source, line.image, line.y);
  if (source.upsampling == 1) {
    for (int64_t at = begin; at < end; ++at) pointers[at] = row + (x + at * step) * stride;
  } else {
    for (int64_t at = begin; at < end; ++at)
      pointers[at] = row + (x + at * step) / source.upsampling * stride;
  }
}

}  // namespace ortops::convolution::ORTOPS_ISA

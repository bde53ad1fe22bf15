#include "ops/convolution/cpu/weights.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "cpu/transpose.h"

namespace ortops::convolution::ORTOPS_ISA {
namespace {

float* AllocateAligned(int64_t count) {
  constexpr int64_t kAlignment = kLineFloats * sizeof(float);
  void* memory = std::aligned_alloc(kAlignment, RoundUp<int64_t>(count * sizeof(float) + 1, kAlignment));
  if (!memory) throw std::bad_alloc();
  return static_cast<float*>(memory);
}

// Fills one vector's width of a panel from `count` filters. Its rows are `width` apart.
void PackVector(const Filters& filters, const float* from, int count, FloatVector scale, float* to,
                int64_t width) {
  const auto put = [&](int64_t channel, int64_t tap, FloatVector values) {
    hn::Store(hn::Mul(values, scale), Floats(), to + (tap * filters.channels + channel) * width);
  };
  HWY_ALIGN float block[kLanes * kLanes] = {};
  if (filters.channel_stride != filters.taps) {
    for (int64_t channel = 0; channel < filters.channels; ++channel) {
      for (int64_t tap = 0; tap < filters.taps; ++tap) {
        const float* first = from + channel * filters.channel_stride + tap;
        for (int lane = 0; lane < count; ++lane) block[lane] = first[lane * filters.filter_stride];
        put(channel, tap, hn::Load(Floats(), block));
      }
    }
    return;
  }
  const int64_t depth = filters.channels * filters.taps;
  for (int64_t first = 0, channel = 0, tap = 0; first < depth; first += kLanes) {
    const int rows = Lesser<int64_t>(kLanes, depth - first);
    TransposePart<true>(from + first, filters.filter_stride, block, kLanes, count, rows);
    for (int row = 0; row < rows; ++row) {
      put(channel, tap, hn::Load(Floats(), block + row * kLanes));
      if (++tap == filters.taps) tap = 0, ++channel;
    }
  }
}

void PackPanels(const Filters& filters, const PackedWeights& packed) {
  const int64_t group_size = filters.filters * filters.channels * filters.taps;
  for (int64_t group = 0; group < filters.groups; ++group) {
    const Panels panels = packed.Group(group);
    for (int64_t filter = 0; filter < filters.filters; filter += kLanes) {
      const int count = Lesser<int64_t>(kLanes, filters.filters - filter);
      const int64_t panel = filter - filter % kPanelWidth;
      const FloatVector scale =
          filters.scale
              ? LoadFirst(Floats(), filters.scale.as<float>() + group * filters.filters + filter, count)
              : Splat(1);
      const float* from = filters.w.as<float>() + group * group_size + filter * filters.filter_stride;
      PackVector(filters, from, count, scale, const_cast<float*>(panels.At(0, panel)) + filter - panel,
                 panels.WidthAt(panel));
    }
  }
}

void PackDepthwise(const Filters& filters, float* to) {
  for (int64_t group = 0; group < filters.groups; ++group) {
    const float scale = filters.scale ? filters.scale.as<float>()[group] : 1;
    for (int64_t tap = 0; tap < filters.taps; ++tap) {
      to[tap * filters.groups + group] = scale * filters.w.as<float>()[group * filters.taps + tap];
    }
  }
}

}  // namespace

PackedWeights::PackedWeights(const Filters& source, Form form)
    : groups(source.groups),
      filters(source.filters),
      channels(source.channels),
      taps(source.taps),
      size_(source.w.size() == 0       ? 0
            : form == Form::kDepthwise ? source.w.size()
                                       : groups * WholeVectors(filters) * channels * taps),
      data_(AllocateAligned(size_), std::free) {
  if (size_ > 0) form == Form::kDepthwise ? PackDepthwise(source, data_.get()) : PackPanels(source, *this);
}

bool PackedWeights::Equals(const PackedWeights& other) const {
  return std::tie(groups, filters, channels, taps, size_) ==
             std::tie(other.groups, other.filters, other.channels, other.taps, other.size_) &&
         std::memcmp(data(), other.data(), size_ * sizeof(float)) == 0;
}

std::shared_ptr<const PackedWeights> PackedWeights::OfConstants(const Filters& filters, Form form) {
  if (!filters.w.data || (filters.scale && !filters.scale.data)) return nullptr;
  // The address only finds a candidate. Other weights may have come to lie there, so the contents decide.
  static std::mutex mutex;
  static auto& known = *new std::map<const void*, std::weak_ptr<const PackedWeights>>;
  auto packed = std::make_shared<const PackedWeights>(filters, form);
  const std::lock_guard<std::mutex> lock(mutex);
  for (auto entry = known.begin(); entry != known.end();) {
    entry = entry->second.expired() ? known.erase(entry) : std::next(entry);
  }
  if (auto earlier = known[filters.w.data].lock(); earlier && earlier->Equals(*packed)) return earlier;
  known[filters.w.data] = packed;
  return packed;
}

std::shared_ptr<const PackedWeights> PackedWeights::ForRun(const std::shared_ptr<const void>& prepared,
                                                           const Filters& filters, Form form) {
  if (prepared) return std::static_pointer_cast<const PackedWeights>(prepared);
  return std::make_shared<const PackedWeights>(filters, form);
}

}  // namespace ortops::convolution::ORTOPS_ISA

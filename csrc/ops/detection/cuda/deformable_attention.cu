// DeformableAttention. A team of neighbouring lanes takes one head of one query. Each lane finds the taps of
// one sample; all of them then read each tap together, a pack of channels to a lane.
#include "cuda/launch.h"
#include "cuda/numbers.h"
#include "cuda/threads.h"
#include "ops/detection/deformable_attention.h"

namespace ortops::detection::cuda {
namespace {

struct Attention {
  AttentionPyramid pyramid;
  AnyFloats locations;
  bool unit;
  int64_t items, items_per_image, image_size;  // An item is one head of one query.
  int heads, depth, points;
  int team;  // A power of two, up to a warp.
};

struct alignas(16) SampleTaps {
  int offsets[4];  // From the head's first value; -1 outside the level.
  float weights[4];
};

__device__ SampleTaps TapsOf(const Attention& op, int64_t sample, int point, float attention) {
  const AttentionLevel& level = op.pyramid.LevelOf(point);
  const Straddle x = StraddleAt(op.locations[2 * sample], level.width, op.unit);
  const Straddle y = StraddleAt(op.locations[2 * sample + 1], level.height, op.unit);
  SampleTaps taps;
  for (int corner = 0; corner < 4; ++corner) {
    const WeightedCell tap = TapAt(x, y, level.height, level.width, corner);
    taps.offsets[corner] = tap.cell < 0 ? -1 : (level.first_cell + tap.cell) * op.heads * op.depth;
    taps.weights[corner] = tap.weight * attention;
  }
  return taps;
}

template <int kPack, class T>
__device__ void AddTaps(SampleTaps taps, const T* values, float* sums) {
  for (int corner = 0; corner < 4; ++corner) {
    const int offset = taps.offsets[corner];
    const Pack<T, kPack> cell = offset < 0 ? Pack<T, kPack>{} : LoadPack<kPack>(values + offset);
    for (int part = 0; part < kPack; ++part)
      sums[part] = fmaf(taps.weights[corner], ToFloat(cell[part]), sums[part]);
  }
}

template <class T, int kPack>
__global__ void Attend(const __grid_constant__ Attention op, const T* __restrict__ value,
                       const T* __restrict__ weights, T* __restrict__ y) {
  __shared__ SampleTaps found[kThreads];
  const int teams = kThreads / op.team, member = threadIdx.x % op.team;
  for (const int64_t tile : ItemsOfBlock(CeilDiv<int64_t>(op.items, teams))) {
    // Spare teams repeat the last item without storing it, so that whole warps reach each barrier.
    const int64_t wanted = tile * teams + threadIdx.x / op.team, item = Lesser(wanted, op.items - 1);
    const T* head = value + item / op.items_per_image * op.image_size + item % op.heads * op.depth;
    for (int64_t first_channel = 0; first_channel < op.depth; first_channel += op.team * kPack) {
      const int64_t channel = first_channel + member * kPack;
      float sums[kPack] = {};
      for (int first = 0; first < op.points; first += op.team) {
        const int count = Lesser(op.team, op.points - first);
        const int64_t sample = item * op.points + first + member;
        if (member < count) found[threadIdx.x] = TapsOf(op, sample, first + member, ToFloat(weights[sample]));
        __syncwarp();
        for (int at = 0; at < count && channel < op.depth; ++at) {
          AddTaps<kPack>(found[threadIdx.x - member + at], head + channel, sums);
        }
        __syncwarp();
      }
      Pack<T, kPack> result;
      for (int part = 0; part < kPack; ++part) result[part] = FromFloat<T>(sums[part]);
      if (wanted == item && channel < op.depth) StorePack<kPack>(y + item * op.depth + channel, result);
    }
  }
}

}  // namespace

void Run(const DeformableAttention& op, Context& context) {
  const bool unit = op.coordinates == DeformableAttention::Coordinates::kUnit;
  Attention attention{PyramidOf(op),
                      op.locations,
                      unit,
                      op.N * op.Q * op.H,
                      op.Q * op.H,
                      op.S * op.H * op.D,
                      static_cast<int>(op.H),
                      static_cast<int>(op.D),
                      static_cast<int>(op.P),
                      1};
  if (op.y.size() == 0) return;
  WithFloat(op.value, [&](auto element) {
    using T = decltype(element);
    constexpr int kPack = Pack<T>::kSize;
    const bool packed = op.D % kPack == 0 && AreAligned(sizeof(Pack<T>), op.value.data, op.y.data);
    attention.team = TeamFor(op.D, packed ? kPack : 1);
    Launch(context, packed ? Attend<T, kPack> : Attend<T, 1>,
           {BlocksFor(attention.items, kThreads / attention.team)}, attention, op.value.as<T>(),
           op.weights.as<T>(), op.y.as<T>());
  });
}

}  // namespace ortops::detection::cuda

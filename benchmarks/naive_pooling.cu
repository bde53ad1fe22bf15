// The baseline for deformable pooling on a GPU: one thread for each output, with square bins and one class.
#include <cuda_runtime.h>

#include "ops/roi/geometry.h"

namespace ortops::roi {

struct Problem {
  const float *x, *rois, *trans, *dy;  // Without `dy` this is the forward pass.
  float *y, *dx, *dtrans;
  int boxes, batch, map_channels, height, width, channels, bins, groups, samples;
  float scale, trans_std;
};

namespace {

template <bool kGradient>
__global__ void Pool(Problem p) {
  const int output = blockIdx.x * blockDim.x + threadIdx.x, area = p.bins * p.bins;
  if (output >= p.boxes * p.channels * area) return;
  const int j = output % p.bins, i = output / p.bins % p.bins;
  const int channel = output / area % p.channels, row = output / area / p.channels;
  const float* box = p.rois + 5 * row;
  const int shift = row * 2 * area + i * p.bins + j;
  const DeformedBins across = DeformableBins({box[1], box[3]}, p.scale, p.bins, p.samples);
  const DeformedBins down = DeformableBins({box[2], box[4]}, p.scale, p.bins, p.samples);
  const DeformedSamples xs = across.Shifted(j, p.trans ? p.trans[shift] * p.trans_std : 0);
  const DeformedSamples ys = down.Shifted(i, p.trans ? p.trans[shift + area] * p.trans_std : 0);
  const int group = GroupOf(i, p.bins, p.groups) * p.groups + GroupOf(j, p.bins, p.groups);
  const int plane = static_cast<int>(box[0]) * p.map_channels + channel * p.groups * p.groups + group;

  int rows = 0, columns = 0;
  for (int sample = 0; sample < p.samples; ++sample) {
    rows += Counts(ys[sample], p.height, ys.kMargin);
    columns += Counts(xs[sample], p.width, xs.kMargin);
  }
  const float share = (kGradient ? p.dy[output] : 1) / Greater(rows * columns, 1);
  float sum = 0, slope_across = 0, slope_down = 0;
  for (int s = 0; s < p.samples; ++s) {
    for (int t = 0; t < p.samples; ++t) {
      if (!Counts(ys[s], p.height, ys.kMargin) || !Counts(xs[t], p.width, xs.kMargin)) continue;
      const Sample v = SampleAt(ys[s], p.height), u = SampleAt(xs[t], p.width);
      for (int corner = 0; corner < 4; ++corner) {
        const bool lower = corner / 2, right = corner % 2;
        const int cell = (plane * p.height + (lower ? v.high : v.low)) * p.width + (right ? u.high : u.low);
        const float v_weight = lower ? v.fraction : 1 - v.fraction,
                    u_weight = right ? u.fraction : 1 - u.fraction;
        if (kGradient) atomicAdd(p.dx + cell, share * v_weight * u_weight);
        if (kGradient && !p.trans) continue;
        sum = fmaf(v_weight * u_weight, p.x[cell], sum);
        slope_across = fmaf(right ? v_weight : -v_weight, p.x[cell], slope_across);
        slope_down = fmaf(lower ? u_weight : -u_weight, p.x[cell], slope_down);
      }
    }
  }
  if (!kGradient) p.y[output] = sum * share;
  if (!kGradient || !p.trans) return;
  atomicAdd(p.dtrans + shift, share * slope_across * p.trans_std * across.length);
  atomicAdd(p.dtrans + shift + area, share * slope_down * p.trans_std * down.length);
}

}  // namespace

extern "C" cudaError_t NaivePooling(const Problem* p, cudaStream_t stream) {
  const size_t area = p->bins * p->bins, cells = p->height * p->width;
  if (p->dx) cudaMemsetAsync(p->dx, 0, sizeof(float) * p->batch * p->map_channels * cells, stream);
  if (p->dtrans) cudaMemsetAsync(p->dtrans, 0, sizeof(float) * p->boxes * 2 * area, stream);
  cudaLaunchConfig_t config{};
  config.blockDim = 256;
  config.gridDim = CeilDiv<size_t>(p->boxes * p->channels * area, config.blockDim.x);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, p->dy ? Pool<true> : Pool<false>, *p);
}

}  // namespace ortops::roi

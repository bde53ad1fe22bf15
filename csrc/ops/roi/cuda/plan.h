// The host's share of a RoI operator: choosing a layout and tiles, and the scratch memory that they need.
#pragma once

#include <list>

#include "ops/roi/cuda/tiles.h"

namespace ortops::roi::cuda {

template <class Op>
Job JobOf(const Op& op, int64_t channels) {
  Job job{};
  job.boxes = {op.rois, op.R, op.N, op.D == 5, nullptr};
  job.rows = static_cast<int>(op.pooled_height);
  job.columns = static_cast<int>(op.pooled_width);
  job.map_channels = op.C;
  job.channels = channels;
  return job;
}

inline Level LevelFrom(const Tensor& x, float scale) {
  return {x.data, static_cast<int>(x.shape[2]), static_cast<int>(x.shape[3]), scale};
}

template <class Op>
Job SingleLevelJob(const Op& op, int64_t channels, int64_t group_rows = 1, int64_t group_columns = 1) {
  Job job = JobOf(op, channels);
  job.levels[0] = LevelFrom(op.x, op.spatial_scale);
  job.group_rows = static_cast<int>(group_rows);
  job.group_columns = static_cast<int>(group_columns);
  return job;
}

class Plan {
 public:
  enum class Layout { kCheapest, kPlanar };

  Plan(Context& context, const Job& job, const Tensor& rois_num, const Tensor& x,
       Layout layout = Layout::kCheapest);

  const Job& job() const { return job_; }

  // Points the job at packed copies of its maps, if it has chosen that layout.
  void PackMaps();

  // Zeros in float32 for atomic adds, in the job's layout; and the step that makes them `dx`.
  float* BeginMapGradient(const Tensor& dx);
  void EndMapGradient(float* sums, const Tensor& dx);

  // The same in the tensor's own layout.
  float* BeginSums(const Tensor& output);
  void EndSums(const float* sums, const Tensor& output);

  template <class... Parameters, class... Arguments>
  void ForTiles(void (*kernel)(Job, Parameters...), const Arguments&... arguments) {
    Launch(context_, kernel, job_.grid(), job_, arguments...);
  }

  template <class Pooling, class Sampler>
  void Forward(const Sampler& sampler, const Tensor& y) {
    PackMaps();
    WithFloat(y, [&](auto element) {
      using T = decltype(element);
      ForTiles(job_.packed_channels ? Pool<Pooling, T, kPackWidth, Sampler> : Pool<Pooling, T, 1, Sampler>,
               sampler, y);
    });
  }

 private:
  template <class T>
  T* Allocate(int64_t count) {
    return reinterpret_cast<T*>(scratch_.emplace_back(context_, count * sizeof(T)).data());
  }
  bool PackingPays() const;
  void ChooseTiles();
  int64_t PackedSize(const Level& level) const;

  Context& context_;
  Job job_;
  const Tensor& x_;
  std::list<Scratch<char>> scratch_;
};

}  // namespace ortops::roi::cuda

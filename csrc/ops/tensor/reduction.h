// How Reduce is cut into passes, on the CPU and on CUDA.
#pragma once

#include <limits>
#include <type_traits>

#include "core/strides.h"
#include "generated/tensor.h"

namespace ortops::tensor {

// Refuses an axis that is out of range or repeated.
AxisSet ReducedAxes(const Dims& axes, int rank);

// Reduces each run of `chunk` along the middle axis of [outer, length, inner], giving [outer, chunks, inner].
struct ReductionPass {
  int64_t outer, length, inner, chunk;
  ORTOPS_HD int64_t chunks() const { return CeilDiv(length, chunk); }
};

// What is left to reduce of a tensor that is not empty. Long axes take several passes, which bounds the
// rounding error as in pairwise summation; so do axes that are not neighbours.
class ReductionPlan {
 public:
  ReductionPlan(const Dims& shape, AxisSet reduced) : shape_(shape), reduced_(reduced) {}

  // Takes the longest run of reduced axes, in chunks of choose_chunk(pass).
  template <class ChooseChunk>
  ReductionPass Next(const ChooseChunk& choose_chunk) {
    const auto [first, last] = LongestRun();
    ReductionPass pass{shape_.Product(0, first), shape_.Product(first, last),
                       shape_.Product(last, shape_.size()), 1};
    pass.chunk = choose_chunk(pass);
    for (int axis = first; axis < last; ++axis) shape_[axis] = axis == first ? pass.chunks() : 1;
    return pass;
  }

  bool done() const { return LongestRun().second == 0; }
  int64_t size() const { return shape_.Product(); }

 private:
  // Gives (0, 0) if no reduced axis is longer than 1.
  std::pair<int, int> LongestRun() const;

  Dims shape_;
  AxisSet reduced_;
};

// What a maximum starts from, and a minimum.
template <class T>
constexpr T kLowest =
    std::is_integral_v<T> ? std::numeric_limits<T>::min() : -std::numeric_limits<T>::infinity();
template <class T>
constexpr T kHighest =
    std::is_integral_v<T> ? std::numeric_limits<T>::max() : std::numeric_limits<T>::infinity();

}  // namespace ortops::tensor

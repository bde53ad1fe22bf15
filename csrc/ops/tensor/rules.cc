// The shape rules that no pattern describes, and the planning that every device shares.
#include <sys/random.h>

#include "core/checks.h"
#include "ops/tensor/reduction.h"
#include "ops/tensor/sampling.h"
#include "ops/tensor/window.h"

namespace ortops::tensor {
namespace {

template <class Op>
Dims ReducedShape(const Op& op) {
  const AxisSet reduced = ReducedAxes(op.axes, op.S.size());
  Dims shape;
  for (int axis = 0; axis < op.S.size(); ++axis) {
    if (!reduced.contains(axis)) {
      shape.push_back(op.S[axis]);
    } else if (op.keepdims) {
      shape.push_back(1);
    }
  }
  return shape;
}

Dims PerAxis(const char* name, const Tensor& input, const std::optional<Dims>& attribute, int rank,
             int64_t absent) {
  if (!input && attribute) {
    if (attribute->size() != rank)
      Refuse(name, Text("one value for each of x's ", rank, " axes"), *attribute);
    return *attribute;
  }
  Dims values;
  for (int axis = 0; axis < rank; ++axis) values.push_back(input ? input.as<int64_t>()[axis] : absent);
  return values;
}

template <class Op>
Window CheckedWindow(const Op& op) {
  const Dims sizes = PerAxis("shape", op.shape_tensor, op.shape, op.S.size(), -1);
  Window window{sizes, PerAxis("offsets", op.offsets_tensor, op.offsets, op.S.size(), 0)};
  for (int axis = 0; axis < op.S.size(); ++axis) {
    if (window.offsets[axis] < 0 || window.offsets[axis] > op.S[axis]) {
      Refuse("offsets", Text("0 to ", op.S[axis], " along axis ", axis, " of x with shape ", op.S),
             window.offsets);
    }
    const int64_t room = op.S[axis] - window.offsets[axis];
    if (sizes[axis] < -1 || sizes[axis] > room) {
      Refuse("shape", Text("-1 to ", room, " along axis ", axis, " of x with shape ", op.S), sizes,
             " at offsets ", window.offsets);
    }
    if (sizes[axis] == -1) window.shape[axis] = room;
  }
  return window;
}

void ExpectShapeOfY(const Tensor& dy, const Dims& shape) {
  if (!std::equal(shape.begin(), shape.end(), dy.shape.begin(), dy.shape.end())) {
    Refuse(dy.name, Text("the shape of y, ", shape), dy);
  }
}

}  // namespace

void Reduce::ApplyShapeRule() {
  y.shape = ReducedShape(*this);
  const bool is_integer = x.type == DataType::kInt32 || x.type == DataType::kInt64;
  if (is_integer && reduction == Reduction::kMean && x.size() == 0 && y.size() != 0) {
    Refuse(x.name, "at least one element in each integer mean", x);
  }
}

void ReduceGrad::ApplyShapeRule() { ExpectShapeOfY(dy, ReducedShape(*this)); }
void CropTensor::ApplyShapeRule() { y.shape = WindowOf(*this).shape; }
void CropTensorGrad::ApplyShapeRule() { ExpectShapeOfY(dy, WindowOf(*this).shape); }

AxisSet ReducedAxes(const Dims& axes, int rank) {
  if (axes.empty()) return {~0u};
  AxisSet reduced;
  for (int64_t axis : axes) {
    if (axis < -rank || axis >= rank) Refuse("axes", Text("axes of x, which has rank ", rank), axes);
    if (axis < 0) axis += rank;
    if (reduced.contains(axis)) Refuse("axes", "each axis at most once", axes);
    reduced.bits |= 1u << axis;
  }
  return reduced;
}

std::pair<int, int> ReductionPlan::LongestRun() const {
  std::pair<int, int> longest{0, 0};
  for (int first = 0; first < shape_.size(); ++first) {
    if (!reduced_.contains(first)) continue;
    int last = first;
    while (last < shape_.size() && (reduced_.contains(last) || shape_[last] == 1)) ++last;
    if (shape_.Product(first, last) > shape_.Product(longest.first, longest.second)) longest = {first, last};
    first = last;
  }
  return longest;
}

Window WindowOf(const CropTensor& op) { return CheckedWindow(op); }
Window WindowOf(const CropTensorGrad& op) { return CheckedWindow(op); }

WindowBytes::WindowBytes(const Tensor& whole, const Window& window) {
  int64_t step = SizeOf(whole.type);
  strides.AddOuterAxis(step, 1);
  for (int axis = whole.shape.size() - 1; axis >= 0; step *= whole.shape[axis--]) {
    strides.AddOuterAxis(window.shape[axis], step);
    start += window.offsets[axis] * step;
  }
}

uint64_t FirstCounter(const std::optional<int64_t>& seed, uint64_t run_index) {
  // Not std::random_device, which takes many microseconds on AMD's processors.
  uint64_t key = seed.value_or(0);
  if (!seed && getentropy(&key, sizeof(key)) != 0) throw std::runtime_error("no random seed is to be had");
  return Scramble(Scramble(key + kCounterStep) + run_index * kCounterStep);
}

ClassLayout::ClassLayout(const Dims& shape, int64_t axis) {
  if (axis < 0) axis += shape.size();
  outer = shape.Product(0, axis);
  classes = shape[axis];
  inner = shape.Product(axis + 1, shape.size());
}

}  // namespace ortops::tensor

// One node of a session: checked when it is created, then checked, sized and computed at each run.
#pragma once

#include <atomic>

#include "core/slots.h"
#include "cpu/instruction_set.h"
#include "ort/node.h"

namespace ortops::ort {

class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual OrtStatus* Compute(OrtKernelContext* context) noexcept = 0;
};

template <class Op>
class TypedKernel final : public Kernel {
 public:
  TypedKernel(const NodeInfo& node, const std::vector<DataType>& types, bool on_cuda) : on_cuda_(on_cuda) {
    const Signature& signature = Op::signature();
    op_.ReadAttributes(node);
    AssignSlots(op_.inputs(), signature.inputs, types.data(), node.input_count());
    AssignSlots(op_.outputs(), signature.outputs, types.data() + signature.inputs.size(), 0);
    VisitTensors(op_.inputs(), [&](Tensor& input) { node.DescribeInput(input); });
    VisitTensors(op_.outputs(), [&](Tensor& output) { node.DescribeOutput(output); });
    Op(op_).CheckShapes();
    run_ = on_cuda ? CudaKernel() : CpuKernel(node);
  }

  OrtStatus* Compute(OrtKernelContext* ort_context) noexcept override {
    return Guard(Op::kName, [&] {
      RunContext context(ort_context, on_cuda_, runs_++);
      Op op = op_;  // Runs may overlap.
      VisitTensors(op.inputs(), [&](Tensor& input) { context.ReadInput(input); });
      op.CheckShapes();
      VisitTensors(op.outputs(), [&](Tensor& output) {
        if (output.shape.known()) output = context.Allocate(output, output.shape);
      });
      run_(op, context);
    });
  }

 private:
  KernelFunction<Op> CpuKernel([[maybe_unused]] const NodeInfo& node) {
    if constexpr (Op::kPrepares) VisitTensors(op_.inputs(), [&](Tensor& input) { node.ReadConstant(input); });
    if constexpr (Op::kRunsOnCpu) return PrepareCpuKernel(op_);
    return nullptr;
  }

  static KernelFunction<Op> CudaKernel() {
#ifdef ORTOPS_HAS_CUDA
    if constexpr (Op::kRunsOnCuda) return cuda::Run;
#endif
    return nullptr;
  }

  Op op_;
  bool on_cuda_;
  KernelFunction<Op> run_;
  std::atomic<uint64_t> runs_{0};
};

}  // namespace ortops::ort

// A node as ONNX Runtime shows it: once when the session is created, and again at each run.
#pragma once

#include <mutex>

#include "core/operator.h"
#include "ort/api.h"

namespace ortops::ort {

class NodeInfo final : public Attributes {
 public:
  explicit NodeInfo(const OrtKernelInfo* info) : info_(info) {}

  std::optional<Value> Find(const char* name) const override;
  int input_count() const;
  // These set whether the node has the tensor in its slot and, for an input, what the graph says of its
  // shape.
  void DescribeInput(Tensor& input) const;
  void DescribeOutput(Tensor& output) const;
  // Gives the input its data if that is the same in every run.
  void ReadConstant(Tensor& input) const;

 private:
  const OrtKernelInfo* info_;
};

class RunContext final : public Context {
 public:
  RunContext(OrtKernelContext* context, bool on_cuda, uint64_t run_index)
      : context_(context), on_cuda_(on_cuda), run_index_(run_index) {}

  void ReadInput(Tensor& input);
  Tensor Allocate(const Tensor& output, const Dims& shape) override;
  void* AllocateScratch(size_t bytes) override;
  void FreeScratch(void* memory) override;
  void RunTasks(size_t count, void (*task)(void*, size_t), void* state) override;
  void* stream() override;
  uint64_t run_index() const override { return run_index_; }

 private:
  OrtKernelContext* context_;
  bool on_cuda_;
  uint64_t run_index_;
  const OrtMemoryInfo* memory_ = nullptr;  // Where the first input lives, and so where scratch should.
  std::mutex allocator_mutex_;             // std::call_once would make a system call in every run.
  Owned<OrtAllocator> allocator_{nullptr, api->ReleaseAllocator};
};

}  // namespace ortops::ort

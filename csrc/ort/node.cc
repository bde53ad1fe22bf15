#include "ort/node.h"

namespace ortops::ort {
namespace {

Dims ReadDims(const char* name, const OrtTensorTypeAndShapeInfo* info) {
  const auto rank = Get<size_t>(api->GetDimensionsCount, info);
  if (rank > kMaxRank) Refuse(name, Text("at most ", kMaxRank, " dimensions"), rank);
  int64_t sizes[kMaxRank];
  Check(api->GetDimensions(info, sizes, rank));
  Dims dims;
  for (size_t axis = 0; axis < rank; ++axis) dims.push_back(sizes[axis]);
  return dims;
}

void ReadValue(const OrtValue* value, Tensor& input) {
  const Owned<OrtTensorTypeAndShapeInfo> info(
      Get<OrtTensorTypeAndShapeInfo*>(api->GetTensorTypeAndShape, value), api->ReleaseTensorTypeAndShapeInfo);
  input.shape = ReadDims(input.name, info.get());
  input.data = Get<void*>(api->GetTensorMutableData, const_cast<OrtValue*>(value));
}

// Calls an entry that reports the size it needs when given no buffer.
template <class Buffer, class Entry, class Key>
std::optional<Buffer> ReadSized(Entry entry, const OrtKernelInfo* info, Key key) {
  size_t size = 0;
  if (!Succeeded(entry(info, key, nullptr, &size))) return std::nullopt;
  Buffer buffer(size, 0);
  if (size > 0) Check(entry(info, key, buffer.data(), &size));
  return buffer;
}

template <class Entry>
bool IsNamed(Entry get_name, const OrtKernelInfo* info, size_t slot) {
  return ReadSized<std::string>(get_name, info, slot).value_or("").size() > 1;  // The size counts a NUL.
}

}  // namespace

// The API tells neither an attribute's type nor a wrong type from a missing name, so each type is tried.
std::optional<Attributes::Value> NodeInfo::Find(const char* name) const {
  if (int64_t value; Succeeded(api->KernelInfoGetAttribute_int64(info_, name, &value))) return value;
  if (float value; Succeeded(api->KernelInfoGetAttribute_float(info_, name, &value))) return value;
  if (auto text = ReadSized<std::string>(api->KernelInfoGetAttribute_string, info_, name)) {
    text->pop_back();
    return *text;
  }
  auto floats = ReadSized<std::vector<float>>(api->KernelInfoGetAttributeArray_float, info_, name);
  if (floats && !floats->empty()) return *floats;
  return ReadSized<std::vector<int64_t>>(api->KernelInfoGetAttributeArray_int64, info_, name);
}

int NodeInfo::input_count() const {
  return static_cast<int>(Get<size_t>(api->KernelInfo_GetInputCount, info_));
}

void NodeInfo::DescribeInput(Tensor& input) const {
  input.present = input.slot < input_count() && IsNamed(api->KernelInfo_GetInputName, info_, input.slot);
  if (!input) return;
  const Owned<OrtTypeInfo> type(Get<OrtTypeInfo*>(api->KernelInfo_GetInputTypeInfo, info_, input.slot),
                                api->ReleaseTypeInfo);
  const Dims dims =
      ReadDims(input.name, Get<const OrtTensorTypeAndShapeInfo*>(api->CastTypeInfoToTensorInfo, type.get()));
  if (!dims.empty()) input.shape = dims;  // An unknown rank looks like a scalar here.
}

void NodeInfo::DescribeOutput(Tensor& output) const {
  const size_t slot = output.slot;
  output.present = slot < Get<size_t>(api->KernelInfo_GetOutputCount, info_) &&
                   IsNamed(api->KernelInfo_GetOutputName, info_, slot);
}

void NodeInfo::ReadConstant(Tensor& input) const {
  if (!input) return;
  int is_constant = 0;
  const auto* value =
      Get<const OrtValue*>(api->KernelInfoGetConstantInput_tensor, info_, input.slot, &is_constant);
  if (is_constant) ReadValue(value, input);
}

void RunContext::ReadInput(Tensor& input) {
  if (!input) return;
  const auto* value = Get<const OrtValue*>(api->KernelContext_GetInput, context_, input.slot);
  ReadValue(value, input);
  if (!memory_) memory_ = Get<const OrtMemoryInfo*>(api->GetTensorMemoryInfo, value);
}

Tensor RunContext::Allocate(const Tensor& output, const Dims& shape) {
  Tensor tensor = output;
  if (!tensor) return tensor;
  auto* value =
      Get<OrtValue*>(api->KernelContext_GetOutput, context_, output.slot, shape.begin(), shape.size());
  tensor.shape = shape;
  tensor.data = Get<void*>(api->GetTensorMutableData, value);
  return tensor;
}

void* RunContext::AllocateScratch(size_t bytes) {
  if (const std::lock_guard<std::mutex> lock(allocator_mutex_); !allocator_) {
    allocator_.reset(Get<OrtAllocator*>(api->KernelContext_GetAllocator, context_, memory_));
  }
  // Only the first call knows the stream, and on the CPU it crashes runtimes before 1.23.
  void* memory = on_cuda_ ? Get<void*>(api->KernelContext_GetScratchBuffer, context_, memory_, bytes)
                          : Get<void*>(api->AllocatorAlloc, allocator_.get(), bytes);
  if (!memory) throw std::bad_alloc();
  return memory;
}

void RunContext::FreeScratch(void* memory) { allocator_->Free(allocator_.get(), memory); }

void RunContext::RunTasks(size_t count, void (*task)(void*, size_t), void* state) {
  Check(api->KernelContext_ParallelFor(context_, task, count, 0, state));
}

void* RunContext::stream() { return Get<void*>(api->KernelContext_GetGPUComputeStream, context_); }

}  // namespace ortops::ort

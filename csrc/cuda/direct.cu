// Queues one operator's kernels on a caller's stream and memory, without ONNX Runtime.
// ortops/runtime/direct.py is the other side, and has the same structures.
#include <cstring>

#include "core/slots.h"
#include "cuda/launch.h"
#include "generated/operators.h"

namespace ortops::cuda {

struct DirectAttribute {
  enum Type { kFloat = 1, kInt = 2, kString = 3, kFloats = 6, kInts = 7 };  // The numbers are ONNX's.

  const char* name;
  int64_t type, count;
  const void* data;
};

struct DirectNode {
  const char* op_type;
  const DirectAttribute* attributes;
  int64_t attribute_count, input_count;
  int64_t outputs;  // A bit for each that is wanted.
};

// Gives the address of a new output, or of scratch bytes for kScratchSlot, or else kNoMemory.
using Allocator = int64_t (*)(int slot, int type, int rank, const int64_t* sizes);

namespace {

constexpr int kScratchSlot = -1, kBytes = 2;  // ONNX's uint8.
constexpr int64_t kNoMemory = -1;

class DirectAttributes final : public Attributes {
 public:
  explicit DirectAttributes(const DirectNode& node) : node_(node) {}

  std::optional<Value> Find(const char* name) const override {
    for (int64_t index = 0; index < node_.attribute_count; ++index) {
      if (strcmp(node_.attributes[index].name, name) == 0) return ValueOf(node_.attributes[index]);
    }
    return std::nullopt;
  }

 private:
  static Value ValueOf(const DirectAttribute& given) {
    const auto* floats = static_cast<const float*>(given.data);
    const auto* integers = static_cast<const int64_t*>(given.data);
    if (given.type == DirectAttribute::kFloat) return *floats;
    if (given.type == DirectAttribute::kInt) return *integers;
    if (given.type == DirectAttribute::kString)
      return std::string(static_cast<const char*>(given.data), given.count);
    if (given.type == DirectAttribute::kFloats) return std::vector<float>(floats, floats + given.count);
    return std::vector<int64_t>(integers, integers + given.count);
  }

  const DirectNode& node_;
};

// The caller frees scratch memory after the call, and must reuse it only in stream order.
class DirectContext final : public Context {
 public:
  DirectContext(void* stream, Allocator allocator) : stream_(stream), allocator_(allocator) {}

  Tensor Allocate(const Tensor& output, const Dims& shape) override {
    Tensor tensor = output;
    if (!tensor) return tensor;
    tensor.shape = shape;
    tensor.data = Ask(output.slot, static_cast<int>(output.type), shape);
    return tensor;
  }
  void* AllocateScratch(size_t bytes) override {
    return Ask(kScratchSlot, kBytes, {static_cast<int64_t>(bytes)});
  }
  void FreeScratch(void*) override {}
  void RunTasks(size_t count, void (*task)(void*, size_t), void* state) override {
    for (size_t index = 0; index < count; ++index) task(state, index);
  }
  void* stream() override { return stream_; }
  uint64_t run_index() const override { return 0; }

 private:
  void* Ask(int slot, int type, const Dims& shape) const {
    const int64_t address = allocator_(slot, type, shape.size(), shape.begin());
    if (address == kNoMemory) throw std::bad_alloc();
    return reinterpret_cast<void*>(address);
  }

  void* stream_;
  Allocator allocator_;
};

// Each input is its type (0 if it is absent), its address, its rank and its sizes.
std::vector<Tensor> ReadInputs(const int64_t* numbers, int64_t count) {
  std::vector<Tensor> inputs(count);
  for (Tensor& input : inputs) {
    input.present = *numbers != 0;
    input.type = static_cast<DataType>(*numbers++);
    input.data = reinterpret_cast<void*>(*numbers++);
    if (input) input.shape = {};
    for (int64_t rank = *numbers++; rank > 0; --rank) input.shape.push_back(*numbers++);
  }
  return inputs;
}

const std::vector<DataType>& TypesFor(const Signature& signature, const std::vector<Tensor>& inputs) {
  for (const auto& types : signature.variants) {
    bool fits = true;
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      fits &= !inputs[slot] || inputs[slot].type == types[Lesser(slot, signature.inputs.size() - 1)];
    }
    if (fits) return types;
  }
  Refuse("inputs", "types that the operator allows", "others");
}

// Gives false if the node is another operator's.
template <class Op>
bool TryToRun(const DirectNode& node, const std::vector<Tensor>& inputs, Context& context) {
  if constexpr (Op::kRunsOnCuda) {
    if (strcmp(node.op_type, Op::kName) == 0) {
      const Signature& signature = Op::signature();
      const DataType* types = TypesFor(signature, inputs).data();
      Op op;
      op.ReadAttributes(DirectAttributes(node));
      AssignSlots(op.inputs(), signature.inputs, types, node.input_count);
      AssignSlots(op.outputs(), signature.outputs, types + signature.inputs.size(), 0);
      VisitTensors(op.inputs(), [&](Tensor& input) {
        if (input.slot >= node.input_count) return;
        input.present = inputs[input.slot].present;
        input.shape = inputs[input.slot].shape;
        input.data = inputs[input.slot].data;
      });
      VisitTensors(op.outputs(), [&](Tensor& output) { output.present = node.outputs >> output.slot & 1; });
      op.CheckShapes();
      VisitTensors(op.outputs(), [&](Tensor& output) {
        if (output.shape.known()) output = context.Allocate(output, output.shape);
      });
      Run(op, context);
      return true;
    }
  }
  return false;
}

template <class... Ops>
void RunOneOf(std::tuple<Ops...>*, const DirectNode& node, const std::vector<Tensor>& inputs,
              Context& context) {
  if (!(TryToRun<Ops>(node, inputs, context) || ...)) throw std::runtime_error("it has no CUDA kernel");
}

}  // namespace

// Gives null, or an error. Only an operator whose output's size depends on the data waits for the stream.
extern "C" __attribute__((visibility("default"))) const char* OrtopsCudaLaunch(const DirectNode* node,
                                                                               const int64_t* inputs,
                                                                               int device, void* stream,
                                                                               Allocator allocator) {
  thread_local std::string problem;
  try {
    Check(cudaSetDevice(device));
    DirectContext context(stream, allocator);
    RunOneOf(static_cast<Operators*>(nullptr), *node, ReadInputs(inputs, node->input_count), context);
    return nullptr;
  } catch (const std::exception& error) {
    problem = Text(node->op_type, ": ", error.what());
    return problem.c_str();
  }
}

}  // namespace ortops::cuda

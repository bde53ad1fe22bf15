// What the struct generated for each operator is made of.
//
// That struct holds a node's attributes, its tensors and the dimensions that its patterns name, all checked.
// A kernel is `void Run(const Op&, Context&)` in `ortops::<family>::<device>`, where the device is an
// instruction set or `cuda`. An operator that `prepares` also has `void Prepare(Op&)` there, which is called
// once, with the data of its constant inputs, and leaves what it makes of them in `op.prepared`.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "core/context.h"
#include "core/tensor.h"

namespace ortops {

enum class Arity { kRequired, kOptional, kVariadic };

struct Slot {
  const char* name;
  Arity arity;
  bool on_host;
};

struct Signature {
  const char* name;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<std::vector<DataType>> variants;  // Each gives the inputs' types, then the outputs'.
  bool cpu_takes_float16;
};

class Attributes {
 public:
  // An empty list does not tell its type; it comes as a list of integers.
  using Value = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>>;
  virtual std::optional<Value> Find(const char* name) const = 0;

 protected:
  ~Attributes() = default;
};

// Lets a family's code for a device name the helpers of csrc/cpu or csrc/cuda, which are in
// `ortops::<device>`, and makes the family's kernels overloads of `ortops::<device>::Run`, where the adapter
// finds them.
#define ORTOPS_DECLARE_KERNEL(device, family, Op) \
  namespace device {}                             \
  namespace family::device {                      \
  using namespace ortops::device;                 \
  void Run(const Op& op, Context& context);       \
  void Prepare(Op& op);                           \
  }                                               \
  namespace device {                              \
  using family::device::Prepare;                  \
  using family::device::Run;                      \
  }
#define ORTOPS_DECLARE_KERNELS(family, Op)    \
  ORTOPS_DECLARE_KERNEL(baseline, family, Op) \
  ORTOPS_DECLARE_KERNEL(avx2, family, Op)     \
  ORTOPS_DECLARE_KERNEL(avx512, family, Op)   \
  ORTOPS_DECLARE_KERNEL(cuda, family, Op)

}  // namespace ortops

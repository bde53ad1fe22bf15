// The library's entry points, and the table of operators that it gives ONNX Runtime.
#include <algorithm>
#include <deque>

#include "ort/kernel.h"

#define ORTOPS_EXPORT extern "C" __attribute__((visibility("default")))

namespace ortops::ort {
namespace {

constexpr const char* kCpuProvider = "CPUExecutionProvider";
constexpr const char* kCudaProvider = "CUDAExecutionProvider";
// No session has this provider. Naming float16 under it is enough for ORT to cast around the CPU kernel.
constexpr const char* kNoProvider = "OrtopsTypesOnly";

using CreateFunction = Kernel* (*)(const NodeInfo&, const std::vector<DataType>&, bool on_cuda);

// One operator, for one provider and one choice of element types.
struct Variant : OrtCustomOp {
  Variant(const Signature& signature, const std::vector<DataType>& types, const char* provider,
          CreateFunction create)
      : OrtCustomOp{}, signature(signature), types(types), provider(provider), create(create) {
    version = kApiVersion;
    GetName = [](auto* op) { return Of(op).signature.name; };
    GetExecutionProviderType = [](auto* op) { return Of(op).provider; };
    GetInputTypeCount = [](auto* op) { return Of(op).signature.inputs.size(); };
    GetOutputTypeCount = [](auto* op) { return Of(op).signature.outputs.size(); };
    GetInputType = [](auto* op, size_t slot) { return Of(op).Type(slot); };
    GetOutputType = [](auto* op, size_t slot) { return Of(op).Type(Of(op).signature.inputs.size() + slot); };
    GetInputCharacteristic = [](auto* op, size_t slot) { return ArityOf(Of(op).signature.inputs[slot]); };
    GetOutputCharacteristic = [](auto* op, size_t slot) { return ArityOf(Of(op).signature.outputs[slot]); };
    GetInputMemoryType = [](auto* op, size_t slot) {
      return Of(op).signature.inputs[slot].on_host ? OrtMemTypeCPUInput : OrtMemTypeDefault;
    };
    GetVariadicInputMinArity = GetVariadicInputHomogeneity = [](auto*) { return 1; };
    GetVariadicOutputMinArity = GetVariadicOutputHomogeneity = [](auto*) { return 1; };
    CreateKernelV2 = [](auto* op, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
      const Variant& self = Of(op);
      return Guard(self.signature.name, [&] {
        *kernel = self.create(NodeInfo(info), self.types, self.provider == kCudaProvider);
      });
    };
    KernelComputeV2 = [](void* kernel, auto* context) {
      return static_cast<Kernel*>(kernel)->Compute(context);
    };
    KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  }

  static const Variant& Of(const OrtCustomOp* op) { return *static_cast<const Variant*>(op); }
  static OrtCustomOpInputOutputCharacteristic ArityOf(const Slot& slot) {
    return slot.arity == Arity::kOptional   ? INPUT_OUTPUT_OPTIONAL
           : slot.arity == Arity::kVariadic ? INPUT_OUTPUT_VARIADIC
                                            : INPUT_OUTPUT_REQUIRED;
  }
  ONNXTensorElementDataType Type(size_t index) const {
    return static_cast<ONNXTensorElementDataType>(types[index]);
  }

  const Signature& signature;
  const std::vector<DataType>& types;
  const char* provider;
  CreateFunction create;
};

class Domain {
 public:
  template <class... Ops>
  explicit Domain(std::tuple<Ops...>*) {
    (Add<Ops>(), ...);
    for (const Variant& variant : variants_) Check(api->CustomOpDomain_Add(domain_.get(), &variant));
  }
  OrtCustomOpDomain* get() const { return domain_.get(); }

 private:
  template <class Op>
  static Kernel* Create(const NodeInfo& node, const std::vector<DataType>& types, bool on_cuda) {
    return new TypedKernel<Op>(node, types, on_cuda);
  }

  template <class Op>
  void Add() {
    const Signature& signature = Op::signature();
    for (const auto& types : signature.variants) {
      const bool on_cpu = Op::kRunsOnCpu && (signature.cpu_takes_float16 ||
                                             std::count(types.begin(), types.end(), DataType::kFloat16) == 0);
      variants_.emplace_back(signature, types, on_cpu ? kCpuProvider : kNoProvider, Create<Op>);
#ifdef ORTOPS_HAS_CUDA
      if (Op::kRunsOnCuda) variants_.emplace_back(signature, types, kCudaProvider, Create<Op>);
#endif
    }
  }

  std::deque<Variant> variants_;
  // Never released: at exit, the runtime may be gone before this library is.
  Owned<OrtCustomOpDomain> domain_{Get<OrtCustomOpDomain*>(api->CreateCustomOpDomain, kDomain),
                                   [](OrtCustomOpDomain*) {}};
};

// A domain added twice would fail the session, so the options remember that they have it.
void AddDomainOnce(OrtSessionOptions* options) {
  constexpr const char* kMarker = "ortops.registered";
  if (Get<int>(api->HasSessionConfigEntry, options, kMarker)) return;
  static const Domain* const domain = new Domain(static_cast<Operators*>(nullptr));
  Check(api->AddCustomOpDomain(options, domain->get()));
  Check(api->AddSessionConfigEntry(options, kMarker, "1"));
}

}  // namespace

ORTOPS_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  const OrtApi* offered = base->GetApi(kApiVersion);
  if (!offered) {
    const std::string message =
        Text("ortops needs ONNX Runtime 1.", kApiVersion, " or later, and found ", base->GetVersionString());
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  static std::once_flag once;
  std::call_once(once, [&] { api = offered; });
  return Guard("ortops", [&] { AddDomainOnce(options); });
}

// The instruction set that new sessions use, or null if ORTOPS_INSTRUCTION_SET names none.
ORTOPS_EXPORT const char* OrtopsInstructionSet() {
  try {
    return NameOf(ChooseInstructionSet());
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace ortops::ort

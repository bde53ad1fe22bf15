// A plugin provider that calls itself CUDAExecutionProvider, so that any ONNX Runtime from 1.24 on runs our
// CUDA kernels. Its only operators are the copies to and from the host: standard nodes stay on the CPU.
#include <tuple>
#include <vector>

#include "device.h"
#include "ort/api.h"

namespace stand_in {
namespace {

using ortops::ort::api, ortops::ort::Check, ortops::ort::Get, ortops::ort::Owned;

constexpr const char* kName = "CUDAExecutionProvider";
constexpr uint32_t kPluginVersion = 24;
constexpr uint32_t kNvidiaId = 0x10DE;

const OrtEpApi* plugin_api;
OrtMemoryInfo* memory_info;

template <class Work>
OrtStatus* Guard(const Work& work) {
  return ortops::ort::Guard("stand-in provider", work);
}

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// The objects below have no state, so one of each serves all sessions and none is ever released.
template <class Interface>
Interface* Permanent() {
  auto* object = new Interface{};
  object->ort_version_supported = kPluginVersion;
  return object;
}

constexpr auto kKeep = [](auto*...) noexcept {};
constexpr auto kSucceed = [](auto*...) noexcept -> OrtStatus* { return nullptr; };
constexpr auto kWait = [](auto*...) noexcept { return Guard([] { Check(Wait()); }); };

bool IsOurs(const OrtMemoryDevice* device) {
  return plugin_api->MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU;
}

void CopyValue(const OrtValue* from, OrtValue* to) {
  Check(StandInCopy(Get<void*>(api->GetTensorMutableData, to), IsOurs(plugin_api->Value_GetMemoryDevice(to)),
                    Get<const void*>(api->GetTensorData, from),
                    IsOurs(plugin_api->Value_GetMemoryDevice(from)),
                    Get<size_t>(api->GetTensorSizeInBytes, from)));
}

// No arena: each tensor has bounds of its own for the sanitizers to check.
OrtAllocator* MakeAllocator() {
  auto* allocator = new OrtAllocator{};
  allocator->version = kPluginVersion;
  allocator->Alloc = allocator->Reserve = [](auto*, size_t bytes) { return StandInAllocate(bytes); };
  allocator->Free = [](auto*, void* memory) { StandInFree(memory); };
  allocator->Info = [](auto*) -> const OrtMemoryInfo* { return memory_info; };
  return allocator;
}

OrtDataTransferImpl* MakeTransfer() {
  auto* transfer = Permanent<OrtDataTransferImpl>();
  transfer->Release = kKeep;
  transfer->CanCopy = [](auto*, auto* from, auto* to) noexcept { return IsOurs(from) || IsOurs(to); };
  transfer->CopyTensors = [](auto*, auto** from, auto** to, auto**, size_t count) noexcept {
    return Guard([&] {
      for (size_t index = 0; index < count; ++index) CopyValue(from[index], to[index]);
    });
  };
  return transfer;
}

OrtSyncNotificationImpl* MakeNotification() {
  auto* notification = Permanent<OrtSyncNotificationImpl>();
  notification->Release = kKeep;
  notification->Activate = kSucceed;
  notification->WaitOnDevice = kSucceed;  // There is only one stream.
  notification->WaitOnHost = kWait;
  return notification;
}

// Hands out the one object that `Make` makes, through the last parameter.
template <auto Make, class... Parameters>
OrtStatus* Provide(Parameters... parameters) noexcept {
  return Guard([&] {
    static auto* const object = Make();
    *std::get<sizeof...(parameters) - 1>(std::tuple(parameters...)) = object;
  });
}

OrtSyncStreamImpl* MakeStream() {
  auto* stream = Permanent<OrtSyncStreamImpl>();
  stream->Release = kKeep;
  stream->GetHandle = [](auto*) noexcept -> void* { return StandInStream(); };
  stream->CreateNotification = Provide<MakeNotification>;
  stream->Flush = stream->OnSessionRunEnd = kWait;
  return stream;
}

OrtStatus* RunCopyNode(OrtKernelImpl*, OrtKernelContext* context) noexcept {
  return Guard([&] {
    const auto* input = Get<const OrtValue*>(api->KernelContext_GetInput, context, 0);
    const Owned<OrtTensorTypeAndShapeInfo> info(
        Get<OrtTensorTypeAndShapeInfo*>(api->GetTensorTypeAndShape, input),
        api->ReleaseTensorTypeAndShapeInfo);
    std::vector<int64_t> shape(Get<size_t>(api->GetDimensionsCount, info.get()));
    Check(api->GetDimensions(info.get(), shape.data(), shape.size()));
    CopyValue(input, Get<OrtValue*>(api->KernelContext_GetOutput, context, 0, shape.data(), shape.size()));
  });
}

OrtKernelImpl* MakeCopyKernel() {
  auto* kernel = Permanent<OrtKernelImpl>();
  kernel->Release = kKeep;
  kernel->Compute = RunCopyNode;
  return kernel;
}

OrtKernelRegistry* MakeRegistry() {
  auto* registry = Get<OrtKernelRegistry*>(plugin_api->CreateKernelRegistry);
  for (const bool upload : {true, false}) {
    const Owned<OrtKernelDefBuilder> owner(Get<OrtKernelDefBuilder*>(plugin_api->CreateKernelDefBuilder),
                                           plugin_api->ReleaseKernelDefBuilder);
    OrtKernelDefBuilder* builder = owner.get();
    Check(plugin_api->KernelDefBuilder_SetOperatorType(builder, upload ? "MemcpyFromHost" : "MemcpyToHost"));
    Check(plugin_api->KernelDefBuilder_SetDomain(builder, ""));
    Check(plugin_api->KernelDefBuilder_SetSinceVersion(builder, 1, 1));
    Check(plugin_api->KernelDefBuilder_SetExecutionProvider(builder, kName));
    Check(upload ? plugin_api->KernelDefBuilder_SetInputMemType(builder, 0, OrtMemTypeCPUInput)
                 : plugin_api->KernelDefBuilder_SetOutputMemType(builder, 0, OrtMemTypeCPUOutput));
    const Owned<OrtKernelDef> definition(Get<OrtKernelDef*>(plugin_api->KernelDefBuilder_Build, builder),
                                         plugin_api->ReleaseKernelDef);
    Check(plugin_api->KernelRegistry_AddKernel(registry, definition.get(), Provide<MakeCopyKernel>, nullptr));
  }
  return registry;
}

// The lookup also finds the kernels that custom operator libraries registered under our name.
OrtStatus* ClaimNodes(OrtEp*, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
  return Guard([&] {
    std::vector<const OrtNode*> nodes(Get<size_t>(api->Graph_GetNumNodes, graph));
    Check(api->Graph_GetNodes(graph, nodes.data(), nodes.size()));
    for (const OrtNode* node : nodes) {
      if (Get<const OrtKernelDef*>(plugin_api->EpGraphSupportInfo_LookUpKernel, claims, node)) {
        Check(plugin_api->EpGraphSupportInfo_AddSingleNode(claims, node));
      }
    }
  });
}

OrtEp* MakeProvider() {
  auto* provider = Permanent<OrtEp>();
  provider->GetName = [](auto*) noexcept { return kName; };
  provider->GetKernelRegistry = Provide<MakeRegistry>;
  provider->GetCapability = ClaimNodes;
  return provider;
}

// A device must belong to hardware that the runtime has found, and any will do.
OrtStatus* ListDevices(OrtEpFactory* factory, const OrtHardwareDevice* const* hardware, size_t,
                       OrtEpDevice** devices, size_t, size_t* count) noexcept {
  return Guard([&] {
    devices[0] = Get<OrtEpDevice*>(plugin_api->CreateEpDevice, factory, hardware[0], nullptr, nullptr);
    *count = 1;
    Check(plugin_api->EpDevice_AddAllocatorInfo(devices[0], memory_info));
  });
}

OrtEpFactory* MakeFactory() {
  auto* factory = Permanent<OrtEpFactory>();
  factory->GetName = [](auto*) noexcept { return kName; };
  factory->GetVendor = [](auto*) noexcept { return "stand-in"; };
  factory->GetVendorId = [](auto*) noexcept { return kNvidiaId; };
  factory->GetVersion = [](auto*) noexcept { return "1.0.0"; };
  factory->GetSupportedDevices = ListDevices;
  factory->IsStreamAware = [](auto*) noexcept { return true; };
  factory->CreateEp = Provide<MakeProvider>;
  factory->ReleaseEp = kKeep;
  factory->CreateAllocator = Provide<MakeAllocator>;
  factory->ReleaseAllocator = kKeep;
  factory->CreateDataTransfer = Provide<MakeTransfer>;
  factory->CreateSyncStreamForDevice = Provide<MakeStream>;
  return factory;
}

}  // namespace

extern "C" OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                                        OrtEpFactory** factories, size_t, size_t* count) {
  api = base->GetApi(kPluginVersion);
  if (!api) return base->GetApi(1)->CreateStatus(ORT_FAIL, "the stand-in provider needs ONNX Runtime 1.24");
  plugin_api = api->GetEpApi();
  return Guard([&] {
    Check(Wait());  // Reports a missing driver.
    memory_info = Get<OrtMemoryInfo*>(
        api->CreateMemoryInfo_V2, "Cuda", OrtMemoryInfoDeviceType_GPU, kNvidiaId,
        /*device_id=*/0, OrtDeviceMemoryType_DEFAULT, /*alignment=*/0, OrtDeviceAllocator);
    factories[0] = MakeFactory();
    *count = 1;
  });
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory*) { return nullptr; }

}  // namespace stand_in

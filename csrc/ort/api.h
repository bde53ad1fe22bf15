// Access to ONNX Runtime's C API. Its C++ wrappers are not used: they call newer entries unchecked.
#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <stdexcept>

#include "core/error.h"

namespace ortops::ort {

// ONNX Runtime 1.18. Nothing newer may be called, whatever the headers offer.
constexpr uint32_t kApiVersion = 18;

// Set once, before any operator is registered.
inline const OrtApi* api = nullptr;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

inline bool Succeeded(OrtStatus* status) { return !Owned<OrtStatus>(status, api->ReleaseStatus); }

inline void Check(OrtStatus* status) {
  const Owned<OrtStatus> failure(status, api->ReleaseStatus);
  if (failure) throw std::runtime_error(api->GetErrorMessage(status));
}

// Calls an API entry whose last parameter receives the result.
template <class Result, class Entry, class... Arguments>
Result Get(Entry entry, Arguments... arguments) {
  Result result{};
  Check(entry(arguments..., &result));
  return result;
}

// Runs `work`, and turns what it throws into a status, since no exception may cross the C boundary.
template <class Work>
OrtStatus* Guard(const char* who, const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return api->CreateStatus(ORT_INVALID_ARGUMENT, Text(who, ": ", error.what()).c_str());
  } catch (const std::exception& error) {
    return api->CreateStatus(ORT_FAIL, Text(who, ": ", error.what()).c_str());
  }
}

}  // namespace ortops::ort

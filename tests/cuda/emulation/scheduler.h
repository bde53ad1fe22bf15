#pragma once

#include <cuda_runtime.h>

namespace emulation {

// Ends the process: the code under test did something that a GPU does not allow.
[[noreturn]] void Fault(const char* what);

void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

}  // namespace emulation

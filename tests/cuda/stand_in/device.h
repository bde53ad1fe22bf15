// The stand-in provider's device: one stream, on which all memory is allocated, copied and freed.
#pragma once

#include <cuda_runtime.h>

namespace stand_in {

// Does nothing during capture.
cudaError_t Wait();

}  // namespace stand_in

// These are also called from Python.
extern "C" {

cudaStream_t StandInStream();
void* StandInAllocate(size_t bytes);
void StandInFree(void* memory);
cudaError_t StandInCopy(void* to, bool to_device, const void* from, bool from_device, size_t bytes);

// Work queued between the first two calls becomes the graph that the third runs and waits for.
cudaError_t StandInBeginCapture();
cudaError_t StandInEndCapture();
cudaError_t StandInReplay(int times);
}

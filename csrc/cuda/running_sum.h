#pragma once

#include "core/context.h"

namespace ortops::cuda {

// Fills starts[0..count] with the running sum of `counts`, from 0. A negative count makes the last -1.
void LaunchRunningSum(Context& context, const int* counts, int64_t count, int64_t* starts);

}  // namespace ortops::cuda

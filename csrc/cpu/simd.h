// Highway, for the one instruction set that this file is being compiled for.
//
// CPU kernels live in `namespace ortops::<family>::ORTOPS_ISA`. They must not have globals that need
// initialising: that code would run when the library loads, on any processor.
#pragma once

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstdint>

#if defined(ORTOPS_IS_AVX512)
static_assert(HWY_TARGET == HWY_AVX3);
#elif defined(ORTOPS_IS_AVX2)
static_assert(HWY_TARGET == HWY_AVX2);
#endif

namespace ortops::ORTOPS_ISA {

namespace hn = hwy::HWY_NAMESPACE;

// A fixed width lets vectors be array elements, and lane counts be constants.
using Floats = hn::FixedTag<float, HWY_MIN(HWY_LANES(float), 16)>;
using Ints = hn::RebindToSigned<Floats>;
using FloatVector = hn::Vec<Floats>;
using IntVector = hn::Vec<Ints>;
constexpr int kLanes = HWY_MAX_LANES_D(Floats);

}  // namespace ortops::ORTOPS_ISA

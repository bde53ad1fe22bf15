// The choice among the copies of each CPU kernel.
#pragma once

#include "generated/operators.h"

namespace ortops {

enum class InstructionSet { kBaseline, kAvx2, kAvx512 };

// The best that this library and this processor both have, no higher than ORTOPS_INSTRUCTION_SET says.
InstructionSet ChooseInstructionSet();

const char* NameOf(InstructionSet set);

template <class Op>
using KernelFunction = void (*)(const Op&, Context&);

// Gives the kernel, after its `Prepare` has seen `op`.
template <class Op>
KernelFunction<Op> PrepareCpuKernel([[maybe_unused]] Op& op) {
  switch (ChooseInstructionSet()) {
#ifdef ORTOPS_HAS_AVX512
    case InstructionSet::kAvx512:
      if constexpr (Op::kPrepares) avx512::Prepare(op);
      return avx512::Run;
#endif
#ifdef ORTOPS_HAS_AVX2
    case InstructionSet::kAvx2:
      if constexpr (Op::kPrepares) avx2::Prepare(op);
      return avx2::Run;
#endif
#ifdef ORTOPS_HAS_BASELINE
    case InstructionSet::kBaseline:
      if constexpr (Op::kPrepares) baseline::Prepare(op);
      return baseline::Run;
#endif
    default:
      throw std::runtime_error("this build of ortops has no kernels for this processor");
  }
}

}  // namespace ortops

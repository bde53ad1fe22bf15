#include "cpu/instruction_set.h"

#include <algorithm>
#include <cstdlib>
#include <string>

namespace ortops {
namespace {

constexpr const char* kVariable = "ORTOPS_INSTRUCTION_SET";
constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};

InstructionSet Ceiling() {
  const char* wanted = std::getenv(kVariable);
  if (!wanted || !*wanted) return InstructionSet::kAvx512;
  const auto found = std::find(std::begin(kNames), std::end(kNames), std::string(wanted));
  if (found == std::end(kNames)) Refuse(kVariable, "baseline, avx2 or avx512", wanted);
  return static_cast<InstructionSet>(found - kNames);
}

}  // namespace

InstructionSet ChooseInstructionSet() {
  [[maybe_unused]] const InstructionSet ceiling = Ceiling();
#ifdef ORTOPS_HAS_AVX512
  if (ceiling >= InstructionSet::kAvx512 && __builtin_cpu_supports("avx512f") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw")) {
    return InstructionSet::kAvx512;
  }
#endif
#ifdef ORTOPS_HAS_AVX2
  if (ceiling >= InstructionSet::kAvx2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    return InstructionSet::kAvx2;
  }
#endif
  return InstructionSet::kBaseline;
}

const char* NameOf(InstructionSet set) { return kNames[static_cast<int>(set)]; }

}  // namespace ortops

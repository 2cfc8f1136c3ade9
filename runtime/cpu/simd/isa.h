#pragma once

// The instruction set that Highway has chosen for this machine.

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/cpu/simd/real.h"
#include "runtime/schedule/chunks.h"

namespace dodiff::cpu {

/// Lets ONEDNN_MAX_CPU_ISA hold our kernels too. It has to come before any of them is planned.
void followIsaLimitOfOneDnn();

/// The elements in a vector.
template <class Real>
int64_t laneCount();

/// Whether vectors of that width have VNNI's products of bytes.
bool hasVnni();

/// How many threads a job of that many vector instructions is worth.
inline int threadsForInstructions(double instructions, int most) {
  constexpr double kInstructionsPerThread = 4e4;
  return threadsFor(instructions, kInstructionsPerThread, most);
}

/// For profiles, such as "GEMM AVX2, 2 threads".
std::string implementationName(std::string_view kernel, int threads);

}  // namespace dodiff::cpu

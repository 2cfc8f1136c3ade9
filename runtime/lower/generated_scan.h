#pragma once

// A scan with a small body runs as one generated loop, in the place of a kernel for each node and step:
//
//   body -> unroll -> UnrolledBody -+-> vectorize -> StepProgram -> PackedLoop
//                                   +-> BatchedLoop, for what has a batch axis
//
// These parts are in runtime/jit/scan.

#include <optional>

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// Emits that loop, if it can be generated and promises a step of fewer cycles than `cyclesToBeat`, which leaves out
/// elementwise arithmetic. The body is specialized, and has to outlive the node's memo.
std::optional<Arrays> lowerGeneratedScan(const LowerContext& c, const Graph& body, double cyclesToBeat);

}  // namespace dodiff

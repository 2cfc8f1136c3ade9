#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// Emits a kernel that updates a row-major array, which it gets both as input 0 and as its result. The result reuses
/// the memory of `inputs[0]` if that is dead afterwards, and otherwise starts as a copy of it. So a broadcast operand,
/// such as zeros, is never materialized on its own.
Arrays emitInPlace(const LowerContext& c, Kernel kernel, const Arrays& inputs);

/// For an op whose `eval` can update operand 0 in that way.
Arrays lowerInPlace(const LowerContext& c);

}  // namespace dodiff

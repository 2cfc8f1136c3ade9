#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// For an op whose `eval` can update operand 0 in place, such as a scatter. The result reuses that operand's memory if
/// it is dead afterwards, and otherwise starts as a copy of it. So a broadcast operand, such as zeros, is never
/// materialized on its own.
Arrays lowerInPlace(const LowerContext& c);

}  // namespace dodiff

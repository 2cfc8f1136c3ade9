#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

/// For an op whose `eval` can update operand 0 where it lies. The result takes over that operand's memory if nothing
/// reads it later, and otherwise starts as a copy of it. So a broadcast, such as zeros, is never stored on its own.
Arrays lowerInPlace(const LowerContext& c);

}  // namespace dodiff

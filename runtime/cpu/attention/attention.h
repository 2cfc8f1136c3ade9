#pragma once

#include "runtime/schedule/lowering.h"

namespace dodiff {

/// Runs a `fusedAttention` node as flash attention.
Arrays lowerAttention(const LowerContext& c);

}  // namespace dodiff

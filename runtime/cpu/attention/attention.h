#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff::cpu {

/// Runs a `fusedAttention` node as flash attention.
Arrays lowerAttention(const LowerContext& c);
/// Runs a `tiledAttention` node.
Arrays lowerTiledAttention(const LowerContext& c);

}  // namespace dodiff::cpu

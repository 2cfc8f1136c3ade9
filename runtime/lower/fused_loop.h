#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

/// Lowers a `fused_loop` node. Its region is the body of one loop, or holds further such nodes that form a nest.
Arrays lowerFusedLoop(const LowerContext& c);

}  // namespace dodiff

#pragma once

#include "runtime/kernel_support/lower_context.h"

namespace dodiff {

// Kernels for the gathers and scatters of all three kinds of indices. A scatter updates operand 0 in place if it can.

Arrays lowerGather(const LowerContext& c);
Arrays lowerScatter(const LowerContext& c);

/// For a `fused_scatter`. `leaves` has an array for each leaf of its region.
Arrays lowerFusedScatter(const LowerContext& c, const Arrays& leaves);

}  // namespace dodiff

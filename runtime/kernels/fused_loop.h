#pragma once

#include "runtime/kernels/lowering.h"

namespace dodiff {

/// Emits one loop that computes `body`, which meets the terms of `fused::Loop`.
Arrays lowerLoop(Scheduler& scheduler, const Region& body, const Arrays& inputs);

/// For a loop or a nest of loops.
Arrays lowerFusedLoop(const LowerContext& c);

}  // namespace dodiff

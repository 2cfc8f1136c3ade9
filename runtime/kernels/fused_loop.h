#pragma once

#include "runtime/kernels/lowering.h"

namespace dodiff {

/// Emits one loop that computes `body`, which meets the terms of `fused::Loop`.
Arrays lowerLoop(Scheduler& scheduler, const Region& body, const Arrays& inputs);

inline Arrays lowerFusedLoop(const LowerContext& c) { return lowerLoop(c.scheduler(), c.region(0), c.operands()); }

}  // namespace dodiff
